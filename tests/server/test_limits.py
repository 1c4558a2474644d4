"""Malformed requests, and those past a limit."""

import socket

import pytest

from runlatch.server.access import Rate
from runlatch.server.api import MAX_AGENT_BYTES
from runlatch.server.connection import MAX_HEAD_BYTES
from tests.server.serving import serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("limits"), "tools: {pay: {}}") as server:
        yield server


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"run": {"id": "r"}, "tool": "pay", "arguments": {}, "operation_id": "x"}', "operation_id"),
        (b'{"run": {"id": "r", "principle": "x"}, "tool": "pay", "arguments": {}}', "principle"),
        (b'{"run": {"id": "r"}, "tool": "pay", "arguments": {"amount": NaN}}', "malformed"),
        (b'{"run": {"id": "r"}, "tool": "pay", "arguments": {"a": 1e99999999999999999999}}', "out of range"),
        (b'{"run": {"id": "r"}, "tool": "pay", "arguments": {"a": "\xff"}}', "UTF-8"),
        (b'{"run": {"id": "r"}, "tool": "pay", "arguments": {}, "unsent": {"result": ""}}', "no result"),
        (b'{"arguments": {"a":' + b"[" * 100_000, "nests too deeply"),
    ],
    ids=range(7),
)
def test_a_malformed_message_is_told_its_fault(server, body, cause):
    with server.client(server.token("sloppy", "agent")) as client:
        reply = client.post("/v1/admit", content=body)
    assert (reply.status_code, reply.json()["error"]) == (400, "invalid") and cause in reply.text


def test_a_body_past_the_limit_is_refused_unread(server):
    head = f"POST /v1/admit HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_AGENT_BYTES + 1}\r\n"
    with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
        connection.sendall(f"{head}Authorization: Bearer {server.token('big', 'agent')}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    with server.client(server.token("big", "admin")) as client:
        assert client.post("/v1/queries/runs", content=iter([b" " * 600_000] * 2)).status_code == 413
        assert client.post("/login", data={"token": "x" * 70_000}).status_code == 413


def test_a_head_past_the_limit_is_refused_before_it_ends(server):
    with socket.create_connection(("127.0.0.1", server.port), 20) as connection:
        connection.sendall(b"GET /login HTTP/1.1\r\nCookie: ".ljust(MAX_HEAD_BYTES + 1, b"x"))
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_a_rate_allows_a_burst_and_then_its_pace():
    rate = Rate(4)

    def taken(now):
        return sum(rate.has_room("one", now) and not rate.take("one", now) for _ in range(100))

    assert [taken(now) for now in (0, 0, 1, 100)] == [8, 0, 4, 8]
    assert rate.has_room("another", 100)
