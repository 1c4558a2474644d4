import json
import subprocess
import sys

from tests.support import ROOT


def test_a_sample_of_the_fault_campaign_pays_nothing_twice():
    command = [sys.executable, ROOT / "benchmarks" / "faults.py", "--faults", "30", "--at-once", "30"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert report["paidTwice"] == report["neverPaid"] == report["wrong"] == []
    assert set(report["faultsFired"]) == {"kill", "cancel", "network"}
    assert sum(report["faultsFired"].values()) >= 25
    assert report["controls"]["unguarded"] == 2
