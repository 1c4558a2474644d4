"""The HTTP edges: who may call the proxy, and what it makes of a server that misbehaves."""

import json
import socket
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from runlatch.engine.operator.reviews import ListRequests
from runlatch.engine.operator.trail import ListRuns
from tests.mcp.rigs import (
    PATIENCE,
    STATELESS,
    Piped,
    codes_of,
    configure,
    listening,
    operator,
    proxy_command,
    says,
    text_of,
    until,
)
from tests.support import answer

CONFIG = """
tools:
  read: {effect: read}
  pay: {arguments: [how]}
  once: {metadata: {run_fact_key: once}}
  held: {arguments: [amount]}
rules:
  - {id: once, when: run.tools.once.calls > 1, decision: block, reason: Only once., reason_codes: [once]}
  - {id: held, when: action.arguments.amount > 0, decision: require_approval, reason: Held.}
"""
RESOURCE, ISSUER = "https://mcp.example.com/mcp", "https://login.example.com"
KEY = ec.generate_private_key(ec.SECP256R1())


class Backend(BaseHTTPRequestHandler):
    """The issuer's keys, and a server whose `pay` ends as its argument says."""

    def log_message(self, *_):
        pass

    def respond(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write((body if type(body) is str else json.dumps(body)).encode())

    def do_GET(self):
        if self.path == "/keys":
            key = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
            return self.respond(200, {"keys": [{**key, "kid": "k", "alg": "ES256"}]})
        if "last-event-id" not in self.headers:
            return self.respond(405, "")
        reply = {"jsonrpc": "2.0", "id": int(self.headers["last-event-id"]), "result": says("resumed")}
        self.respond(200, f"data: {json.dumps(reply)}\r\n\r\n", "text/event-stream")

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.heard.append((message, dict(self.headers)))
        how = message.get("params", {}).get("arguments", {}).get("how")
        if "id" not in message:
            self.respond(202, "")
        elif type(how) is int:
            self.respond(how, "<html>No.</html>", "text/html")
        elif how is not None:
            start = f"id: {message['id']}\nretry: 10\ndata:\n\n" if how == "pause" else "data: {"
            self.respond(200, start, "text/event-stream")
        else:
            self.respond(200, {"jsonrpc": "2.0", "id": message["id"], "result": says("done")})


@pytest.fixture(scope="module")
def backend():
    with ThreadingHTTPServer(("127.0.0.1", 0), Backend) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    configure(folder := tmp_path_factory.mktemp("http"), CONFIG)
    return folder


@pytest.fixture(scope="module")
def client(backend, folder):
    tokens = ("--issuer", ISSUER, "--jwks-url", f"{backend.url}/keys", "--resource", RESOURCE)
    options = ("--allow-origin", "https://app.example.com", "--wait", 60, "--upstream", backend.url)
    with (
        listening(proxy_command("--listen", 0, *tokens, *options), folder) as (url, _),
        httpx.Client(base_url=url.removesuffix("/mcp"), timeout=PATIENCE, trust_env=False) as client,
    ):
        yield client


def bearer(key=KEY, **claims):
    claims = {
        "iss": ISSUER,
        "aud": RESOURCE,
        "sub": "carol",
        "client_id": "bot",
        "exp": time.time() + 600,
    } | claims
    return {"authorization": "Bearer " + jwt.encode(claims, key, "ES256", {"kid": "k"})}


def stateless(tool, arguments=None, **headers):
    params = {"name": tool, "arguments": arguments or {}, "_meta": STATELESS}
    routing = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": tool}
    return {
        "json": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
        "headers": {name: value for name, value in (routing | headers).items() if value is not None},
    }


def in_session(client, method, params, **headers):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return client.post("/mcp", json=body, headers=headers)


def test_a_stranger_is_told_where_to_get_a_token(client):
    response = client.post("/mcp", **stateless("read"))
    path = "/.well-known/oauth-protected-resource/mcp"
    assert response.status_code == 401
    assert response.headers["www-authenticate"] == f'Bearer resource_metadata="https://mcp.example.com{path}"'
    assert (
        client.get(path).json().items() >= {"resource": RESOURCE, "authorization_servers": [ISSUER]}.items()
    )


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        ({"aud": "https://other.example.com/mcp"}, {}, 401),
        ({"iss": "https://other.example.com"}, {}, 401),
        ({"exp": 1}, {}, 401),
        ({"key": ec.generate_private_key(ec.SECP256R1())}, {}, 401),
        ({}, {"origin": "https://other.example.com"}, 403),
        ({}, {"origin": "null"}, 403),
        ({}, {"mcp-name": "pay"}, 400),
        ({}, {"mcp-name": None}, 400),
        ({}, {"mcp-method": "ping"}, 400),
        ({}, {"mcp-protocol-version": "2025-11-25"}, 400),
        ({}, {"content-type": "text/plain"}, 415),
        ({}, {"mcp-name": "=?base64?cmVhZA==?=", "origin": "https://app.example.com"}, 200),
    ],
)
def test_only_a_good_request_reaches_the_server(client, backend, token, headers, status):
    backend.heard.clear()
    response = client.post("/mcp", **stateless("read", **bearer(**token), **headers))
    assert (response.status_code, len(backend.heard)) == (status, status == 200)
    assert status != 400 or response.json()["error"]["code"] == -32020
    assert "Bearer" not in str(backend.heard)


def test_a_token_names_the_agent_and_its_claim_fixes_the_run(client, folder):
    token = bearer(runlatch_run="claimed")
    replies = [client.post("/mcp", **stateless("once", **token, **{"runlatch-run": run})) for run in "ab"]
    assert [codes_of(each.json()) for each in replies] == [[], ["once"]]
    with operator(folder) as guard:
        [run] = [each for each in guard.engine.query(ListRuns()) if each.id == "claimed"]
    assert (run.agent, run.principal) == ("bot", "carol")
    other = stateless("read", **bearer(sub="dave"), **{"runlatch-run": "claimed"})
    assert codes_of(client.post("/mcp", **other).json()) == ["foreign_run"]


def test_a_session_is_its_owners_and_a_new_one_keeps_the_run(client):
    erin, texts = bearer(sub="erin"), []
    for _ in range(2):
        session = {"mcp-session-id": in_session(client, "initialize", {}, **erin).headers["mcp-session-id"]}
        assert in_session(client, "ping", {}, **session, **bearer()).status_code == 404
        texts.append(in_session(client, "tools/call", {"name": "once"}, **session, **erin).text)
        assert client.delete("/mcp", headers=session | erin).status_code == 200
        assert in_session(client, "ping", {}, **session, **erin).status_code == 404
    assert ["Only once." in text for text in texts] == [False, True]


def test_without_tokens_only_loopback_names_are_served_and_sessions_can_be_runs(backend, folder):
    command = proxy_command("--listen", 0, "--run-per-session", "--upstream", backend.url)
    with (
        listening(command, folder) as (url, _),
        httpx.Client(base_url=url[:-4], timeout=PATIENCE, trust_env=False) as client,
    ):
        assert in_session(client, "initialize", {}, host="rebound.example").status_code == 403
        for _ in range(2):
            session = {"mcp-session-id": in_session(client, "initialize", {}).headers["mcp-session-id"]}
            texts = [in_session(client, "tools/call", {"name": "once"}, **session).text for _ in range(2)]
            assert ["Only once." in text for text in texts] == [False, True]


def test_a_client_may_use_an_id_again_once_it_has_its_reply(client):
    token = bearer(sub="frank")
    session = {"mcp-session-id": in_session(client, "initialize", {}, **token).headers["mcp-session-id"]}
    for _ in range(60):
        assert '"done"' in in_session(client, "tools/call", {"name": "read"}, **session, **token).text


def test_a_held_call_whose_client_hung_up_never_runs(client, backend, folder):
    call = stateless("held", {"amount": 1}, **bearer())
    request = client.build_request("POST", "/mcp", **call)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with operator(folder) as guard:
        with socket.create_connection((request.url.host, request.url.port)) as caller:
            caller.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + request.content)
            [held] = until(lambda: guard.engine.query(ListRequests()))
        client.post("/mcp", **stateless("read", **bearer()))  # by its reply, the proxy has seen the hang-up
        backend.heard.clear()
        answer(guard, held.id)
    time.sleep(0.4)  # several polls of a call that still waited
    assert backend.heard == []
    assert text_of(client.post("/mcp", **call).json()) == "done"


@pytest.fixture(scope="module")
def bridge(backend, folder):
    with closing(Piped(proxy_command("--upstream", backend.url), folder)) as bridge:
        bridge.shake_hands("2025-11-25")
        yield bridge


@pytest.mark.parametrize(
    ("how", "said", "may_repeat"),
    [
        (401, "HTTP 401. The call did not run.", True),
        (307, "HTTP 307. The call did not run.", True),
        (502, "HTTP 502. Whether the call had an effect is unknown.", False),
        (200, "no reply. Whether the call had an effect is unknown.", False),
        ("break", "no reply. Whether the call had an effect is unknown.", False),
        ("pause", "resumed", True),
    ],
)
def test_every_ending_over_http_gets_a_reply(bridge, how, said, may_repeat):
    first, second = (bridge.result_of("tools/call", name="pay", arguments={"how": how}) for _ in range(2))
    assert text_of(first).endswith(said)
    assert ("outcome_unknown" not in codes_of(second)) == may_repeat


def test_a_server_that_cannot_be_reached_did_nothing(folder):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        command = proxy_command("--upstream", f"http://127.0.0.1:{unserved.getsockname()[1]}/mcp")
        with closing(Piped(command, folder)) as bridge:
            for _ in range(2):
                reply = bridge.result_of("tools/call", name="pay")
                assert text_of(reply) == "The server cannot be reached. The call did not run."
