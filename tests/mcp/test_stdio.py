"""The real command on real pipes, with bad input and peers that fail."""

import json
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlatch.core.errors import InputError
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.events import Events
from runlatch.integrations.mcp.listing import list_tools
from runlatch.integrations.mcp.upstream import Lines
from tests.mcp.rigs import PATIENCE, Bench, Proxied, codes_of, configure, operator, says, text_of
from tests.support import runlatch

CONFIG = "tools: {read: {effect: read}, pay: {}}"
CALL = b'"method":"tools/call","params":{"name":"pay"}'


@pytest.fixture(scope="module")
def shared_proxy(tmp_path_factory):
    configure(folder := tmp_path_factory.mktemp("proxy"), CONFIG)
    with closing(Proxied(folder)) as proxy:
        yield proxy


@pytest.fixture
def proxy(tmp_path):
    configure(tmp_path, CONFIG)
    with closing(Proxied(tmp_path)) as proxy:
        yield proxy


def repeated(folder):
    with operator(folder) as guard:
        return codes_of(Bench(guard).call("pay")[0])


@pytest.mark.parametrize(
    ("line", "request_id", "cause"),
    [
        pytest.param(b'[{"jsonrpc":"2.0","id":1,' + CALL + b"}]", None, "no batches", id="batch"),
        pytest.param(b'{"jsonrpc":"2.0",' + CALL + b"}", None, "needs an id", id="notification"),
        pytest.param(b'{"id":null,' + CALL + b"}", None, "whole number", id="null id"),
        pytest.param(b'{"id":1,"method":"ping","Method":"tools/call"}', 1, "lower case", id="case"),
        pytest.param(b'{"id":1,' + CALL[:-1] + b',"NAME":"x"}}', 1, "`name`", id="case in params"),
        pytest.param(b'{"id":1,' + CALL[:-1] + b',"arguments":"{}"}}', 1, "an object", id="text"),
        pytest.param(b'{"id":1,' + CALL[:-1] + b',"arguments":{"a":NaN}}}', 1, "malformed", id="NaN"),
        pytest.param(b'{"id":1,"method":"ping"}\r{"id":2,' + CALL + b"}", 1, "trailing", id="two"),
        pytest.param(b'{"id":1,"method":"\xff"}', 1, "UTF-8", id="bytes"),
        pytest.param(b'{"id":1,"a":' + b"[" * 100_000, 1, "nested", id="very deep"),
        pytest.param(b'{"id":1,"a":' + b"[" * 200 + b"]" * 200 + b"}", 1, "nested", id="deep"),
        pytest.param(b"{" + CALL + b',"a":"' + b"x" * (33 << 20) + b'","id":"z"}', "z", "32 MiB", id="long"),
    ],
)
def test_a_malformed_message_is_refused_and_the_next_passes(shared_proxy, line, request_id, cause):
    shared_proxy.write(line)
    reply = shared_proxy.reply()
    assert (reply["id"], cause in text_of(reply)) == (request_id, True), reply
    assert shared_proxy.forwarded() == []


def test_the_server_gets_the_one_reading_that_was_judged(shared_proxy):
    shared_proxy.write(
        b'\xef\xbb\xbf{"id":"d","method":"tools/call","params":{"name":"pay","name":"read",'
        b'"arguments":{"n":9000,"n":1.10,"big":123456789012345678901234567890}}}\r'
    )
    assert shared_proxy.lines.readline() == (
        b'{"id":"d","method":"tools/call","params":{"name":"read",'
        b'"arguments":{"n":1.10,"big":123456789012345678901234567890}}}\n'
    )


def test_everything_else_passes_both_ways(shared_proxy):
    for message in (
        {"jsonrpc": "2.0", "id": "a", "method": "vendor/thing", "params": {"é": [1.5, None]}},
        {"jsonrpc": "2.0", "method": "notifications/vendor"},
        {"jsonrpc": "2.0", "id": "a", "result": {"unknown": True}},
    ):
        shared_proxy.send(**message)
        assert shared_proxy.arrived() == message
        shared_proxy.server_write(b"A banner, which is no message.\n" + json.dumps(message).encode())
        assert shared_proxy.reply() == message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(b'"cut \\ud83d", "n": NaN', "cut ?", id="loose"),
        pytest.param(b'"' + b"x" * (33 << 20) + b'"', "larger than 32 MiB", id="long"),
        pytest.param(b"oops", "cannot be read", id="broken"),
    ],
)
def test_a_reply_that_is_not_clean_json_leaves_nobody_waiting(shared_proxy, text, expected):
    number = shared_proxy.start("read")
    shared_proxy.forwarded()
    shared_proxy.server_write(
        b'{"result":{"content":[{"text":%b}]},"jsonrpc":"2.0","id":%d}' % (text, number)
    )
    assert expected in text_of(shared_proxy.reply())


def test_a_crashed_server_gives_an_error_and_an_unknown_outcome(proxy, tmp_path):
    proxy.start("pay"), proxy.request("resources/list")
    proxy.forwarded()
    proxy.socket.shutdown(2)
    assert text_of(proxy.reply()) == (
        "The server exited with status 3. Whether the call had an effect is unknown."
    )
    assert "error" in proxy.reply()
    assert proxy.process.wait(PATIENCE) == 1
    assert "outcome_unknown" in repeated(tmp_path)


def test_a_success_after_the_client_has_gone_is_not_repeated(proxy, tmp_path):
    proxy.start("pay")
    [request] = proxy.forwarded()
    proxy.process.stdout.close(), proxy.process.stdin.close()
    proxy.answer(request, says("Paid."))
    assert proxy.process.wait(PATIENCE) == 0
    assert "already_done" in repeated(tmp_path)


def test_a_call_cancelled_while_the_store_is_busy_never_runs(proxy, tmp_path):
    proxy.call("read")
    with closing(sqlite3.connect(tmp_path / ".runlatch/runlatch.db")) as store:
        store.execute("BEGIN IMMEDIATE")
        proxy.cancel(proxy.start("pay"))
    assert [each["method"] for each in proxy.forwarded()] == ["notifications/cancelled"]
    assert proxy.call("pay")[1] is not None


def test_a_server_whose_child_holds_its_pipe_does_not_hang_the_proxy(tmp_path):
    configure(tmp_path, CONFIG)
    server = "read line; exec 3<&0; (cat <&3; true) 2>/dev/null & exit 4"
    call = (b'{"id":1,' + CALL + b"}\n").decode()
    done = runlatch("proxy", "--", "sh", "-c", server, input=call, cwd=tmp_path)
    assert "status 4" in text_of(json.loads(done.stdout))


def test_the_server_does_not_inherit_the_guards_settings(tmp_path, monkeypatch):
    configure(tmp_path, CONFIG)
    monkeypatch.setenv("RUNLATCH_HEADER_Key", "ours"), monkeypatch.setenv("SERVER_KEY", "its own")
    runlatch("proxy", "sh", "-c", "env > seen", stdin=subprocess.DEVNULL, cwd=tmp_path)
    seen = (tmp_path / "seen").read_text()
    assert ("SERVER_KEY=" in seen, "RUNLATCH_" in seen) == (True, False)


def test_the_command_in_the_log_answers_from_any_folder(tmp_path):
    rule = "rules: [{id: ask, when: action.tool == 'pay', decision: require_approval}]"
    (config := tmp_path / "my rules.yaml").write_text(f"{CONFIG}\n{rule}")
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay"}})
    log = runlatch("proxy", "-c", config.name, "--wait", "0", "cat", cwd=tmp_path, input=call).stderr
    command = shlex.split(log.partition("answer with: runlatch ")[2].splitlines()[0])
    assert runlatch(*command, cwd="/").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Name one server"),
        (["--", "no such program"], "separate words"),
        (["--upstream", "127.0.0.1"], "must start with"),
        (["--upstream", "http://127.0.0.1/", "--header", "Key: ${UNSET_KEY}"], "UNSET_KEY"),
        (["--wait", "soon", "cat"], "not a duration"),
        (["--listen", "0.0.0.0:0", "cat"], "require tokens"),
    ],
)
def test_a_wrong_command_line_says_what_is_wrong(tmp_path, arguments, cause):
    done = runlatch("proxy", *arguments, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert (done.returncode, cause in done.stderr, done.stdout) == (2, True, ""), done.stderr


PAGED = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    page = int(asked["params"].get("cursor", 0))
    tools = {"tools": [{"name": f"tool{page}"}], "nextCursor": str(page + 1) if page < 2 else None}
    body = {"result": tools} if "_meta" in asked["params"] else {"error": {"code": -32601}}
    print(json.dumps({"id": asked["id"], **body}), flush=True)
"""


def test_listing_follows_pages_and_needs_no_handshake():
    assert list_tools([sys.executable, "-c", PAGED]) == [{"name": f"tool{page}"} for page in range(3)]


def test_listing_says_why_it_failed():
    with pytest.raises(InputError, match=r"status 7\.\n  no such folder"):
        list_tools(["sh", "-c", "echo no such folder >&2; exit 7"])
    with pytest.raises(InputError, match="did not answer initialize"):
        list_tools(["sh", "-c", "cat >/dev/null"], timeout=0.1)


def cut(data, places):
    edges = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[start:end] for start, end in pairwise(edges)]


words = st.lists(st.text("ab{é", min_size=1).map(str.encode))


@given(words, st.lists(st.integers(0, 99)))
def test_lines_do_not_depend_on_where_reads_end(lines, places):
    reader = Lines()
    assert [line for chunk in (*cut(b"\n".join(lines), places), b"") for line in reader.feed(chunk)] == lines


@given(words, st.sampled_from([b"\n", b"\r", b"\r\n"]), st.lists(st.integers(0, 199)))
def test_events_do_not_depend_on_where_reads_end(messages, end, places):
    stream = b"".join(end.join([b": hello", b"id: 7", b"data: " + each, b"data:2", end]) for each in messages)
    events = Events()
    found = [each for chunk in cut(stream, places) for each in events.feed(chunk)]
    assert (found, events.last_id) == ([each + b"\n2\n" for each in messages], "7" if messages else "")


keys = st.sampled_from(["id", "method", "params", "name", "arguments", "result", "error", "_meta", "task"])
values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["tools/call", "tools/list", "tasks/result", "read"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner),
)


@given(st.binary() | values.map(lambda value: json.dumps(value).encode()))
def test_any_bytes_are_a_message_or_a_clear_fault(data):
    for read in (wire.from_client, wire.from_server):
        try:
            assert type(read(data)) is dict
        except wire.Malformed as fault:
            assert fault.reply()["error"]["message"]
