from runlatch.demo.stage import Row
from runlatch.demo.story import play_demo
from tests.support import runlatch


def test_the_demo_fits_a_terminal_and_leaves_nothing_behind(tmp_path):
    done = runlatch("demo", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "Payments made: 1." in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_each_call_passes_alone_and_each_chain_is_stopped(tmp_path):
    rows = [event for event in play_demo(tmp_path) if isinstance(event, Row)]
    assert {row.alone for row in rows[:-2]} == {"allowed", "allowed x88"}
    assert [row.guarded for row in rows] == [
        *("allowed", "allowed", "blocked"),
        *("allowed x88", "held", "allowed", "held"),
        *("allowed", "held"),
        *("allowed", "blocked"),
        *("unknown", "blocked", "already done"),
        *("verified", "failed"),
    ]


def test_a_kept_demo_has_work_for_an_operator(desk):
    desk("demo", "--keep", "kept")
    config = ("-c", "kept/runlatch.yaml")
    assert [row["tool"] for row in desk.rows("requests", *config)] == ["export_customers", "pay"]
    assert [row["kind"] for row in desk.rows("incidents", *config)] == ["trigger"]
    assert desk.rows("show", "batch-9", *config)[-2]["record"]["status"] == "unknown"
    desk("evidence", "verify", "kept/batch-7.zip", "--key", "kept/public-key.txt")
    desk("evidence", "verify", "kept/altered.zip", "--key", "kept/public-key.txt", status=1)


def test_the_demo_overwrites_nothing(desk):
    before = (desk.folder / "runlatch.yaml").read_text()
    assert "not empty" in desk("demo", "--keep", ".", status=2)
    assert "cannot hold the demo" in desk("demo", "--keep", "runlatch.yaml", status=2)
    assert (desk.folder / "runlatch.yaml").read_text() == before
