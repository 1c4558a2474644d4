"""The official client and real servers, with only the proxy between them."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from runlatch.integrations.mcp.listing import list_tools
from tests.mcp.rigs import (
    PATIENCE,
    PEER,
    Piped,
    configure,
    listening,
    node_peer,
    proxy_command,
    stdio,
    text_of,
    until,
)
from tests.support import BIN, ROOT, runlatch

IDENTITY = {
    f"GIT_{who}_{what}": "a@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


def said(result):
    return result.content[0].text


def test_git_through_the_proxy(tmp_path):
    shutil.copy(ROOT / "examples/mcp-git/runlatch.yaml", tmp_path)
    subprocess.run(["git", "init", "-q", repo := tmp_path / "repo"], check=True)

    def git(*arguments):
        return subprocess.check_output(["git", "-C", repo, *arguments], text=True).split()

    async def work():
        async with Client(stdio(tmp_path, "--wait", 0, "--", BIN / "mcp-server-git", **IDENTITY)) as client:

            async def call(tool, **arguments):
                return await client.call_tool(tool, {"repo_path": str(repo), **arguments})

            for message in ("one", "two", "three"):
                (repo / "notes.txt").write_text(message)
                await call("git_add", files=["notes.txt"])
                held = await call("git_commit", message=message)
            assert held.is_error
            assert git("log", "--format=%s") == ["two", "one"]

            request = held.meta["runlatch/decision"]["request"]
            assert runlatch("approve", request, "--as", "alice", cwd=tmp_path).returncode == 0
            assert (await call("git_commit", message="changed")).is_error
            assert not (await call("git_commit", message="three")).is_error
            assert git("log", "--format=%s") == ["three", "two", "one"]

            results = await asyncio.gather(
                *(call("git_create_branch", branch_name=f"b{n}") for n in range(9))
            )
            assert sum("One run may make three branches" in said(each) for each in results) == 6
            assert len(git("branch", "--list", "b*")) == 3

    asyncio.run(work())


def test_the_git_example_runs():
    environment = os.environ | IDENTITY | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    script = ROOT / "examples/mcp-git/agent.py"
    shown = subprocess.check_output([sys.executable, script], env=environment, text=True, timeout=120)
    assert shown.count("Changes committed") == shown.count("Created branch") == 3
    assert "is pending" in shown


def test_a_secret_read_from_one_server_cannot_be_sent_through_another(tmp_path):
    configure(
        tmp_path,
        r"""
        tools:
          read_text_file:
            effect: read
            trusted: true
            labels: [{label: sensitive, argument: path, matches: '\.env$'}]
          send: {labels: [external], targets: [to]}
        sequences:
          leak: {steps: [sensitive, external]}
        rules:
          - {id: leak, when: sequences.leak.matched, decision: block, reason: A secret was read.}
        """,
    )
    (tmp_path / ".env").write_text("KEY=4417")
    (tmp_path / "README").write_text("Hello.")
    files = stdio(tmp_path, "--", *node_peer("mcp-server-filesystem"), tmp_path)

    async def work():
        async with Client(stdio(tmp_path, "--", *PEER)) as mail:
            async with Client(files) as reader:
                await reader.call_tool("read_text_file", {"path": str(tmp_path / "README")})
                assert said(await mail.call_tool("send", {"to": "first@example.com"})).startswith("sent")
                assert (
                    said(await reader.call_tool("read_text_file", {"path": str(tmp_path / ".env")}))
                    == "KEY=4417"
                )
            assert (await mail.call_tool("send", {"to": "second@example.com", "body": "KEY=4417"})).is_error

    asyncio.run(work())
    assert (tmp_path / "done.txt").read_text() == "sent to first@example.com\n"


def test_a_task_on_the_reference_server_counts_once(tmp_path):
    configure(
        tmp_path,
        """
        tools: {simulate-research-query: {metadata: {run_fact_key: research}}}
        rules: [{id: once, when: run.tools.research.calls > 1, decision: block, reason: Only once.}]
        """,
    )
    with closing(
        Piped(proxy_command("--", *node_peer("mcp-server-everything"), "stdio"), tmp_path)
    ) as client:
        client.shake_hands("2025-11-25")
        call = {"name": "simulate-research-query", "arguments": {"topic": "latches"}, "task": {}}
        task = client.result_of("tools/call", **call)["result"]["task"]["taskId"]
        assert "latches" in text_of(client.result_of("tasks/result", taskId=task))
        assert "Only once." in text_of(client.result_of("tools/call", **call))


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    """The peer on HTTP, and proxies on HTTP before it and before the peer on stdio."""
    folder = tmp_path_factory.mktemp("peers")
    tools = {tool["name"]: {"effect": "read", "trusted": True} for tool in list_tools(PEER)}
    tools["pay"] = {"metadata": {"run_fact_key": "pay"}}
    rule = {"id": "once", "when": "run.tools.pay.calls > 1", "decision": "block", "reason": "Only once."}
    configure(folder, json.dumps({"tools": tools, "rules": [rule]}))
    with ExitStack() as stack:

        def start(command, **environment):
            return stack.enter_context(listening(command, folder, **environment))[0]

        direct = start([*PEER, "--http"])
        remote = ("--upstream", direct, "--header", "X-Key: ${KEY}")
        yield {
            "folder": folder,
            "direct": direct,
            "http to http": start(proxy_command("--listen", 0, *remote), KEY="the operator's"),
            "http to stdio": start(proxy_command("--listen", 0, "--", *PEER)),
            "stdio to http": stdio(folder, *remote, KEY="the operator's"),
            "stdio to stdio": stdio(folder, "--", *PEER),
        }


@pytest.mark.parametrize("revision", ["2025-06-18", "2025-11-25", "2026-07-28"])
@pytest.mark.parametrize("route", ["stdio to stdio", "stdio to http", "http to stdio", "http to http"])
def test_progress_questions_and_cancellation(peers, route, revision, monkeypatch):
    (done := peers["folder"] / "done.txt").write_text("")
    monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", min(revision, "2025-11-25"))
    meta, steps, asked = {"runlatch/run": f"{route} {revision}"}, [], []

    async def agree(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"sure": True})

    async def step(progress, total, message):
        steps.append(progress)

    async def work():
        mode = "auto" if revision == "2026-07-28" else "legacy"
        async with Client(peers[route], mode=mode, elicitation_callback=agree) as client:
            assert client.protocol_version == revision
            await client.call_tool("test_tool_with_progress", progress_callback=step, meta=meta)
            assert steps == [0, 50, 100]

            assert said(await client.call_tool("pay", {"amount": 5}, meta=meta)) == "paid 5"
            assert "Only once." in said(await client.call_tool("pay", {"amount": 6}, meta=meta))
            assert asked == ["Are you sure?"]

            stalled = asyncio.create_task(client.call_tool("stall", progress_callback=step, meta=meta))
            await asyncio.to_thread(until, lambda: len(steps) == 4)
            stalled.cancel()
            await asyncio.to_thread(until, lambda: "cancelled" in done.read_text())

    asyncio.run(work())
    assert done.read_text() == "paid 5\ncancelled\n"


@pytest.mark.parametrize("route", ["http to stdio", "http to http"])
def test_stateless_clients_with_the_same_ids_get_their_own_messages(peers, route):
    async def work(number):
        steps = []

        async def step(progress, total, message):
            steps.append(progress)

        async with Client(peers[route]) as client, client.listen(tools_list_changed=True) as changes:
            await client.call_tool("test_tool_with_progress", progress_callback=step)
            contents = (await client.read_resource(f"test://template/{number}/data")).contents
            await client.call_tool("announce")
            async with asyncio.timeout(PATIENCE):
                await anext(aiter(changes))
        return steps, json.loads(contents[0].text)["id"]

    async def together():
        return await asyncio.gather(*map(work, range(3)))

    assert asyncio.run(together()) == [([0, 50, 100], str(number)) for number in range(3)]


@pytest.mark.parametrize("route", ["stdio to http", "http to http"])
def test_the_server_gets_the_operators_headers_and_never_the_clients(peers, route):
    async def work():
        http = httpx2.AsyncClient(headers={"Authorization": "Bearer the-clients", "Cookie": "the-clients"})
        target = streamable_http_client(peers[route], http_client=http) if route[0] == "h" else peers[route]
        async with http, Client(target) as client:
            await client.list_tools()
            return json.loads(said(await client.call_tool("headers", {"region": "Zürich"})))

    seen = asyncio.run(work())
    assert "the-clients" not in str(seen)
    assert (seen["x-key"], seen["mcp-name"]) == ("the operator's", "headers")
    assert seen["mcp-param-region"] == "=?base64?WsO8cmljaA==?="


def test_the_official_conformance_suite_gives_the_same_results(peers, tmp_path):
    def results(route):
        folder = tmp_path / route
        command = [*node_peer("conformance"), "server", "--url", peers[route], "-o", folder]
        subprocess.run(command, capture_output=True, timeout=150)
        return {
            (file.parent.name.rsplit("-", 6)[0], check["id"]): check["status"]
            for file in folder.glob("*/checks.json")
            for check in json.loads(file.read_text())
        }

    with ThreadPoolExecutor() as pool:
        direct, proxied = pool.map(results, ("direct", "http to http"))
    assert proxied == direct
    assert len(direct) >= 30
    assert set(direct.values()) == {"SUCCESS"}
