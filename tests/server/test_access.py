"""Every route, with each role and with another tenant's token; and sessions."""

import hmac
import re
from types import SimpleNamespace

import msgspec
import pytest
from starlette.routing import Route

from runlatch import ApprovalRequired
from runlatch.core.records import Actor
from runlatch.engine.operator.catalog import QUERIES
from runlatch.engine.operator.containment import Kill, ListSuspensions
from runlatch.engine.operator.incidents import ListIncidents
from runlatch.engine.operator.operations import ListUnsettled
from runlatch.engine.operator.reviews import ShowRequest
from runlatch.engine.operator.trail import ShowRun
from runlatch.sdk.wire import path_of
from runlatch.server import console, credentials
from runlatch.server.api import ENDPOINTS
from tests.server.serving import follow, serving, until

BASELINE = """
approvers: {finance: [alice]}
tools:
  pay: {trusted: true, metadata: {run_fact_numeric_keys: [amount]}}
rules:
  - {id: large, when: action.arguments.amount > 1000, decision: require_approval, approvers: finance}
  - {id: notable, when: action.arguments.amount > 100, decision: warn}
"""
ACME, GLOBEX = "tenants/acme.yaml", "tenants/globex/runlatch.yaml"
ROLES = ("agent", "reviewer", "auditor", "admin")
PAYLOAD = "payload-that-only-a-reviewer-sees"

# Written out, so that a change to a message's roles is also a change here.
ONLY = {
    **{f"/v1/{verb}": {"agent"} for verb in ("open", "admit", "settle", "check", "read")},
    **{f"/v1/acts/{act}": {"reviewer", "admin"} for act in ("answer", "kill", "incident", "reconcile")},
    "/v1/acts/revive": {"admin"},
    "/v1/queries/request": {"reviewer", "admin"},
    "/v1/export": {"reviewer", "auditor", "admin"},
    "/v1/acts/rotateSigningKey": {"admin"},
    "/v1/me": set(ROLES),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Two tenants on one store."""
    folder = tmp_path_factory.mktemp("access")
    (folder / "tenants/globex").mkdir(parents=True)
    (folder / "tenants/baseline.yaml").write_text(f"{BASELINE}store: ../shared.db\n")
    (folder / ACME).write_text("tenant: acme\nextends: baseline.yaml\n")
    (folder / GLOBEX).write_text("tenant: globex\nextends: ../baseline.yaml\n")
    with serving(folder, None, "--tenants", "tenants", "--allow-host", "guard.internal") as server:
        yield server
        assert not server.events("internal_error")


@pytest.fixture(scope="module")
def acme(server):
    """One of everything, in the first tenant."""
    with server.guard("hidden-agent", ACME) as guard, server.engine(ACME) as engine:
        run = guard.run(run_id="run-of-acme", principal="hidden-principal")
        with pytest.raises(ZeroDivisionError):
            run.call("pay", {"amount": 777}, lambda amount: 1 / 0)
        with pytest.raises(ApprovalRequired) as held:
            run.call("pay", {"amount": 4321, "note": PAYLOAD}, pytest.fail)
        engine.act(
            Kill(scope="agent", target="hidden-other", reason="hidden-reason"), Actor(name="hidden-bob")
        )
        names = {
            "run": run.id,
            "request": held.value.request_id,
            "operation": engine.query(ListUnsettled())[0].call.operation,
            "incident": engine.query(ListIncidents())[0].id,
        }

        def state():
            queries = (
                ShowRun(run=run.id),
                ShowRequest(request=names["request"]),
                ListIncidents(),
                ListSuspensions(),
            )
            return [engine.query(query) for query in queries]

        yield SimpleNamespace(names=names, state=state)


def messages(path, names):
    """Bodies for a route: the least that it takes, and one that names the first tenant's things."""
    fields = msgspec.structs.fields(ENDPOINTS[path].message)
    values = {**names, "approved": True, "effect": "absent", "scope": "run", "target": names["run"]}
    values |= {"tool": "pay", "arguments": {"amount": 1}, "kind": "policy_gate"}
    if path.endswith("/incident"):
        values["status"] = "resolved"
    if ENDPOINTS[path].roles == ("agent",):
        values["run"] = {"id": names["run"]}
    given = [field for field in fields if field.name in values]
    least = {field.encode_name: values[field.name] for field in given if field.required}
    return [least, {field.encode_name: values[field.name] for field in given}]


def pages(names):
    for route in console.routes:
        if isinstance(route, Route) and hasattr(route.endpoint, "__wrapped__"):
            paths = {re.sub(r"\{[^}]*\}", name, route.path) for name in names.values()}
            paths |= (
                {f"{route.path}?id={names['run']}&request={names['request']}"}
                if not route.param_convertors
                else set()
            )
            yield from ((method, path) for path in paths for method in route.methods - {"HEAD"})


def csrf(client):
    [secret] = client.cookies.values()
    return hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()


def test_each_role_reaches_only_its_routes(server, acme):
    assert set(ONLY) <= set(ENDPOINTS)
    for role in ROLES:
        with server.client(server.token(f"some-{role}", role, config=ACME)) as client:
            for path, endpoint in ENDPOINTS.items():
                assert "agent" not in endpoint.roles or path in ONLY
                status = client.post(path, content=b"[]").status_code
                assert status == (400 if role in ONLY.get(path, endpoint.roles) else 403), (role, path)
            assert client.get("/metrics").status_code == (200 if role in ("auditor", "admin") else 403)


@pytest.mark.parametrize("role", ROLES[1:])
def test_each_role_posts_only_its_forms(server, acme, role):
    allowed = {"/kill/revive": {"admin"}, "/evidence/bundle": set(ENDPOINTS["/v1/export"].roles)}
    with server.signed_in("nobody", role, config=GLOBEX) as browser:
        for path in (path for method, path in pages(acme.names) if method == "POST"):
            status = browser.post(path, data={"csrf": csrf(browser)}).status_code
            assert (status != 403) == (role in allowed.get(path.partition("?")[0], {"reviewer", "admin"})), (
                path
            )


def test_a_stranger_reaches_nothing(server, acme):
    with server.signed_in("alice", "admin", config=ACME) as browser, server.client() as client:
        [session] = browser.cookies.values()
        link, token = (
            server.token("alice", "admin", config=ACME, kind="link"),
            server.token("a", "admin", config=ACME),
        )
        expired = server.token("alice", "admin", config=ACME, lasts=0)
        elsewhere = token.replace(credentials.tenant_hint("acme"), credentials.tenant_hint("globex"))
        for secret in ("", "wrong", token[:-1], session, link, expired, elsewhere):
            headers = {"authorization": f"Bearer {secret}".strip()}
            assert {client.post(path, headers=headers).status_code for path in ENDPOINTS} == {401}
            assert client.get("/metrics", headers=headers).status_code == 401
        assert {browser.post(path).status_code for path in ENDPOINTS} == {401}
        for method, path in pages(acme.names):
            reply = client.request(method, path, headers={"authorization": f"Bearer {token}"})
            assert reply.headers["location"].startswith("/login"), path


def test_only_the_assets_are_outside_the_sign_in():
    public = [
        route.path for route in console.routes if not hasattr(getattr(route, "endpoint", 0), "__wrapped__")
    ]
    assert all(re.match("/(assets|static|favicon)", path) for path in public), public


@pytest.mark.parametrize("role", ROLES)
def test_another_tenant_sees_and_changes_nothing(server, acme, role):
    before, replies = acme.state(), []
    name = "hidden-agent" if role == "agent" else "alice"
    with server.client(server.token(name, role, config=GLOBEX)) as client:
        for path in ENDPOINTS:
            replies += [client.post(path, json=body) for body in messages(path, acme.names)]
        replies.append(client.get("/metrics"))
    if role != "agent":
        with server.signed_in(name, role, config=GLOBEX) as browser:
            form = {
                **acme.names,
                "approved": "yes",
                "effect": "absent",
                "status": "resolved",
                "csrf": csrf(browser),
            }
            for method, path in pages(acme.names):
                replies.append(browser.request(method, path, data=form if method == "POST" else None))
    assert 200 in {reply.status_code for reply in replies}
    for reply in replies:
        assert reply.status_code < 500, reply.url
        text = reply.text.replace(acme.names["run"], "")
        assert not re.search(rf"hidden-(principal|other|reason|bob)|\b4,?321\b|{PAYLOAD}|acme", text), (
            reply.url
        )
    assert acme.state() == before


@pytest.mark.parametrize("role", ROLES[1:])
def test_only_reviewers_and_admins_see_a_frozen_call(server, acme, role):
    with server.client(server.token("carol", role, config=ACME)) as client:
        queries = [path for path in ENDPOINTS if "/queries/" in path]
        texts = [client.post(path, json=body).text for path in queries for body in messages(path, acme.names)]
    with server.signed_in("carol", role, config=ACME) as browser:
        texts += [browser.get(path).text for method, path in pages(acme.names) if method == "GET"]
    assert "hidden-principal" in "".join(texts)
    assert (PAYLOAD in "".join(texts)) == (role != "auditor")


def test_every_query_gives_the_local_reply(server, acme):
    remote = server.remote(server.token("root", "admin", config=ACME))
    with server.engine(ACME) as engine:
        for kind in QUERIES:
            query = msgspec.convert(messages(path_of(kind), acme.names)[0], kind)
            until(
                lambda query=query: remote.query(query) == engine.query(query), 10
            )  # the sealer may be at work


def test_a_token_answers_for_its_name_or_its_groups(server):
    with server.guard("payer", ACME) as guard, pytest.raises(ApprovalRequired) as held:
        guard.run().call("pay", {"amount": 5000}, pytest.fail)
    answer = {"request": held.value.request_id, "approved": True}
    for role, groups, status in (("admin", (), 409), ("reviewer", ("finance",), 200)):
        with server.client(server.token("dave", role, groups, ACME)) as client:
            assert client.post("/v1/acts/answer", json=answer).status_code == status


def test_revoking_a_token_ends_it_and_its_sessions(server):
    token = server.token("erin", "reviewer", config=ACME)
    with server.client(token) as client, server.client() as browser, server.engine(ACME) as engine:
        identity = client.post("/v1/me").json()
        assert browser.post("/login", data={"token": f" {token}\r\n"}).status_code == 303
        assert browser.get("/", follow_redirects=True).url.path != "/login"
        assert len(credentials.revoke(engine.tenant, identity["id"])) == 2
        assert browser.get("/").headers["location"] == "/login"
        until(lambda: client.post("/v1/me").status_code == 401)


def test_the_first_links_work_once_each(server):
    links = re.findall(r"http://\S+/login\?code=\S+", server.output)
    assert len(links) == 2
    with server.client() as browser, server.client() as second:
        for preview in (second.head(links[0]), second.get(links[0])):
            assert preview.status_code == 200 and not second.cookies
        form = {"code": links[0].partition("=")[2]}
        assert second.post("/login", data=form, headers={"origin": "http://127.0.0.1:1"}).status_code == 403
        cookie = follow(browser, links[0]).headers["set-cookie"].lower()
        assert "httponly" in cookie and "samesite=lax" in cookie
        assert follow(second, links[0]).status_code == 401 and not second.cookies
        assert "<b>" not in second.get("/login", params={"code": '"><b>'}).text


def test_an_agent_cannot_sign_in(server):
    with server.client() as browser:
        assert (
            browser.post("/login", data={"token": server.token("bot", "agent", config=ACME)}).status_code
            == 403
        )
        assert not browser.cookies


@pytest.mark.parametrize(
    ("back", "goes_to"),
    [("/runs?agent=a", "/runs?agent=a"), ("//other.example", "/"), ("/\\other.example", "/"), ("/\t/x", "/")],
)
def test_signing_in_leads_only_to_this_site(server, back, goes_to):
    with server.client() as browser:
        form = {"token": server.token("frank", "auditor", config=ACME), "next": back}
        assert browser.post("/login", data=form).headers["location"] == goes_to


def test_a_form_needs_this_sessions_token_and_this_origin(server, acme):
    with (
        server.signed_in("gina", "admin", config=ACME) as browser,
        server.signed_in("h", config=ACME) as other,
    ):
        for path in ("/logout", *(path for method, path in pages(acme.names) if method == "POST")):
            for form in ({}, {"csrf": csrf(other)}, {"csrf": "é"}):
                assert browser.post(path, data=form).status_code == 403
        form, cookies = {"csrf": csrf(browser)}, dict(browser.cookies)
        for headers in (
            {"origin": "http://127.0.0.1:1"},
            {"origin": "null"},
            {"sec-fetch-site": "same-site"},
        ):
            assert browser.post("/logout", data=form, headers=headers).status_code == 403
            assert browser.post("/login", data={"token": "x"}, headers=headers).status_code == 403
        assert browser.post("/logout", data=form, headers={"origin": server.url}).status_code == 303
        other.cookies = cookies
        assert other.get("/").headers["location"] == "/login"


def test_only_known_host_names_are_answered(server):
    with server.client(server.token("ivy", "admin", config=ACME)) as client:
        for host, status in (("Guard.Internal:443", 200), ("[::1]", 200), ("localhost.example", 403)):
            assert client.post("/v1/me", headers={"host": host}).status_code == status
            assert client.get("/login", headers={"host": host}).status_code == status
            assert client.get("/readyz", headers={"host": host}).json() == {"status": "ready"}


@pytest.mark.parametrize("path", ["/login", "/", "/absent"])
def test_every_page_has_the_strict_policy(server, path):
    with server.client() as browser:
        policy = browser.get(path).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_the_store_and_the_log_hold_no_secret(server, acme):
    token, link = server.token("jo", "admin", config=ACME), server.link("jo", config=ACME)
    with server.client(token) as client:
        client.post("/v1/me"), follow(client, link), follow(client, link)
        secrets = [token, link.partition("=")[2], *client.cookies.values(), PAYLOAD]
        metrics = client.get("/metrics").text
    assert server.events("decision") and server.events("signed_in")
    stored = b"".join(path.read_bytes() for path in server.folder.glob("shared.db*")).decode("latin-1")
    assert "hidden-agent" in stored
    assert not [secret for secret in secrets if secret in server.log + metrics + stored]
