"""What the server's pages in docs/ show with a live server, and the files in deploy/."""

import json
import os
import re
import shutil
import subprocess

from runlatch.config.load import load_config
from runlatch.server.settings import load_settings
from tests.server.serving import serving
from tests.support import ROOT, missing
from tests.test_docs import BLOCK


def blocks(page):
    return BLOCK.findall((ROOT / "docs" / page).read_text(encoding="utf-8"))


def shown_file(title):
    return next(code for _, each, code in blocks("server.md") if each == title)


def test_the_curl_session_gets_the_replies_that_it_shows(tmp_path):
    if not shutil.which("curl"):
        missing("curl is not installed")
    lines = next(code for language, _, code in blocks("http-api.md") if language == "console").splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    with serving(tmp_path, shown_file("runlatch.yaml")) as server:
        env = {
            "SERVER": server.url,
            "RUNLATCH_TOKEN": server.token("payments", "agent"),
            "PATH": os.environ["PATH"],
        }
        output = subprocess.check_output(["bash", "-ec", script], env=env, text=True, timeout=60)

    def replies(lines):
        return [json.loads(re.sub(r"op_\w+", "op", line)) for line in lines if line.startswith("{")]

    assert replies(output.splitlines()) == replies(lines) != []


def test_the_server_file_and_the_deployed_configuration_load(tmp_path, monkeypatch):
    monkeypatch.setenv("OIDC_SECRET", "a-secret")
    (tmp_path / "server.yaml").write_text(shown_file("server.yaml"))
    assert load_settings(tmp_path / "server.yaml", {}).oidc.client_secret == "a-secret"
    assert load_config(ROOT / "deploy/config/runlatch.yaml").store.startswith("postgresql://")
