"""A server at work: its workers, chores, metrics, spans, TLS and commands."""

import ipaddress
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

from runlatch import ApprovalRequired, Blocked, Guard, Refused
from runlatch.core.errors import NotFound
from runlatch.engine.protocol import Export
from runlatch.store.base import transaction
from tests.server.mocks import answering
from tests.server.serving import follow, serving, until
from tests.support import runlatch

CONFIG = """
approvers: {finance: [alice]}
tools:
  echo: {effect: read}
  pay: {arguments: [amount]}
rules: [{id: large, when: action.arguments.amount > 1000, decision: require_approval, approvers: finance}]
"""
PAYLOAD = "a-payload-for-nobody"


def metric(server, token, name, **labels):
    with server.client(token) as client:
        families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_several_workers_count_together_reload_and_end_with_their_parent(tmp_path):
    def block():
        with Guard(server.remote(token)) as guard, pytest.raises(Blocked):
            guard.run().call("undeclared", {}, pytest.fail)

    def both_have_answered():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: block(), range(8)))
        return len({event["worker"] for event in server.events("decision")}) == 2

    def port_is_free():
        with suppress(OSError), socket.create_server(("127.0.0.1", server.port)):
            return True

    with serving(tmp_path, CONFIG, "--workers", 2) as server:
        token, auditor = server.token("bot", "agent"), server.token("prometheus", "auditor")
        until(both_have_answered)
        until(lambda: metric(server, auditor, "runlatch_decisions_total") == len(server.events("decision")))

        (tmp_path / "runlatch.yaml").write_text("tools: [")
        until(lambda: len({event["worker"] for event in server.events("reload_failed")}) == 2)
        assert metric(server, auditor, "runlatch_config_stale") == 1
        block()
        (tmp_path / "runlatch.yaml").write_text("tools: {undeclared: {effect: read}}")
        until(lambda: len(server.events("in_force")) == 4)
        assert Guard(server.remote(token)).run().call("undeclared", {}, lambda: "ran") == "ran"

        server.kill()
        until(port_is_free)


@pytest.fixture(scope="module")
def spans():
    return []


@pytest.fixture(scope="module")
def server(tmp_path_factory, spans):
    def collect(path, headers, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return 200, b""

    folder = tmp_path_factory.mktemp("running")
    (folder / "server.yaml").write_text("seal_seconds: 1")
    with answering(collect) as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        with serving(folder, f"{CONFIG}approval_ttl: 1s", "--server-file", "server.yaml", env=env) as server:
            yield server
    assert server.process.returncode == 0 and not server.events("internal_error")


def test_a_span_joins_the_agents_trace_and_holds_no_payload(server, spans):
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("agent")
    with server.guard("traced") as guard, tracer.start_as_current_span("turn") as turn:
        guard.run(run_id="traced", prompt=PAYLOAD).call("echo", {"text": PAYLOAD}, lambda text: text)
    trace = turn.get_span_context().trace_id.to_bytes(16)
    until(lambda: len([span for span in spans if span.trace_id == trace]) == 3)
    [admission] = [span for span in spans if span.trace_id == trace and span.name == "POST /v1/admit"]
    attributes = {each.key: each.value.string_value for each in admission.attributes}
    assert (attributes["runlatch.tool"], attributes["runlatch.decision"]) == ("echo", "allow")
    assert not re.search(f"{PAYLOAD}|rlt_", str(spans))


def test_requests_expire_and_records_are_sealed_with_nobody_asking(server):
    with server.guard("patient") as guard, pytest.raises(ApprovalRequired):
        guard.run().call("pay", {"amount": 2000}, pytest.fail)
    with server.engine() as engine:
        query = engine.tenant.store.query
        until(lambda: query("SELECT status, frozen FROM requests") == [("expired", None)])
        until(lambda: not query("SELECT 1 FROM runs WHERE sealed < seq"))


def test_a_locked_store_does_not_stop_the_event_loop(server):
    with server.guard("stuck") as guard, server.engine() as engine, ThreadPoolExecutor(8) as pool:
        auditor = server.token("auditor", "auditor")
        with transaction(engine.tenant.store, []), server.client(auditor) as client:
            calls = [pool.submit(guard.run().call, "echo", {}, lambda: "ran") for _ in range(8)]
            for _ in range(20):
                assert client.post("/v1/queries/runs").status_code == 200
            assert not any(call.done() for call in calls)
        assert [call.result() for call in calls] == ["ran"] * 8


def test_an_auditor_exports_evidence_through_the_server(server, tmp_path, monkeypatch):
    with server.guard("audited") as guard, guard.run(run_id="audited") as run:
        run.call("pay", {"amount": 5}, lambda amount: "paid")
    token = server.token("ada", "auditor")
    monkeypatch.setenv("RUNLATCH_TOKEN", token)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runlatch.yaml").write_text(f"store: {server.url}")
    (tmp_path / "key.txt").write_text(runlatch("evidence", "key").stdout)
    assert runlatch("evidence", "export", "audited", "-o", "run.zip").returncode == 0
    assert runlatch("evidence", "verify", "run.zip", "--key", "key.txt").returncode == 0
    with pytest.raises(NotFound):
        server.remote(token).export(Export(run="absent"))


def test_tokens_are_made_listed_and_revoked_from_the_command_line(server):
    def token(*arguments):
        return runlatch("token", *arguments, cwd=server.folder)

    secret = token(
        "create", "zoë", "--role", "reviewer", "--group", "finance", "--expires", "2h"
    ).stdout.strip()
    with server.client(secret) as client:
        me = client.post("/v1/me").json()
        assert (me["name"], me["groups"], me["expiresAt"] - me["createdAt"]) == (
            "zoë",
            ["finance"],
            7_200_000,
        )
        assert follow(client, token("link", "zoë", "--url", server.url).stdout.strip()).status_code == 303
    listing = token("list", "--json").stdout
    kinds = [row["kind"] for row in map(json.loads, listing.splitlines()) if row["name"] == "zoë"]
    assert kinds == ["token", "session"] and secret not in listing
    assert token("revoke", "zoë").stdout.count("Revoked") == 2
    misspelt = token("create", "bob", "--role", "reviewer", "--group", "finanse")
    assert misspelt.returncode == 2 and "Did you mean 'finance'?" in misspelt.stderr


def test_a_taken_port_is_named(server):
    done = runlatch("serve", "--port", server.port, cwd=server.folder)
    assert done.returncode == 1 and f"port {server.port}: Address already in use" in done.stderr


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "loopback")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(hosts, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "chain.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))


def test_over_tls_the_client_checks_the_certificate(tmp_path, monkeypatch):
    monkeypatch.setattr("runlatch.sdk.remote.PAUSES", ())
    write_certificate(tmp_path)
    with serving(tmp_path, CONFIG, "--tls-certificate", "chain.pem", "--tls-key", "key.pem") as server:
        with server.guard("bot") as guard, pytest.raises(Refused, match=r"self.signed"):
            guard.run().call("echo", {}, pytest.fail)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "chain.pem"))
        with server.guard("bot") as guard:
            assert guard.run().call("echo", {}, lambda: "ran") == "ran"
        with server.client() as browser:
            cookie = follow(browser, re.search(r"https\S+code=\S+", server.output)[0]).headers["set-cookie"]
        assert cookie.startswith("__Host-") and "Secure" in cookie
        server.stop()
        assert "code=" not in server.start().output  # an admin has signed in


def test_a_token_past_its_rate_is_slowed_and_no_other(tmp_path):
    (tmp_path / "server.yaml").write_text("requests_per_second: 1")
    with serving(tmp_path, CONFIG, env={"RUNLATCH_SERVER_FILE": "server.yaml"}) as server:
        with server.client(server.token("greedy", "agent")) as client:
            replies = [client.post("/v1/me") for _ in range(40)]
        assert replies[0].status_code == 200
        assert any(reply.status_code == 429 and reply.headers["retry-after"] for reply in replies)
        with server.client(server.token("modest", "agent")) as client:
            assert client.post("/v1/me").status_code == 200
