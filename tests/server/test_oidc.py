"""Signing in through an OpenID Connect provider on loopback."""

from urllib.parse import parse_qs, urlsplit

import pytest

from runlatch import ApprovalRequired
from runlatch.engine.operator.reviews import Answer
from runlatch.server import credentials
from tests.server.provider import SECRET, new_key, providing
from tests.server.serving import serving
from tests.support import runlatch

CONFIG = """
approvers: {finance: [nobody]}
tools: {pay: {arguments: [amount]}}
rules: [{id: large, when: action.arguments.amount > 1000, decision: require_approval, approvers: finance}]
"""
SERVER_FILE = """
oidc:
  issuer: {issuer}
  client_id: runlatch
  client_secret: ${{OIDC_SECRET}}
  grants:
    - {{group: staff, role: auditor}}
    - {{group: treasury, role: reviewer, approvers: [{approvers}]}}
"""
ALICE = {"email": "alice@acme.example", "email_verified": True, "groups": ["staff", "treasury"]}
THIN = {"email": ALICE["email"], "groups": ALICE["groups"]}


@pytest.fixture(scope="module")
def provider():
    with providing() as provider:
        yield provider


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    folder = tmp_path_factory.mktemp("oidc")
    (folder / "server.yaml").write_text(SERVER_FILE.format(issuer=provider.issuer, approvers="finance"))
    with serving(folder, CONFIG, "--server-file", "server.yaml", env={"OIDC_SECRET": SECRET}) as server:
        yield server


@pytest.fixture
def browser(server):
    with server.client() as browser:
        yield browser


@pytest.fixture
def callback(browser, provider):
    """Begins a login, and gives the address that the provider sends the browser back to."""
    url = browser.get("/login/oidc?next=/runs").headers["location"]
    return lambda claims, **options: provider.authorize(url, claims, **options)


def identity(server, browser):
    with server.engine() as engine:
        found = [credentials.find(engine.tenant, "session", secret) for secret in browser.cookies.values()]
    return next(filter(None, found), None)


def test_groups_give_a_role_and_approver_groups(server, browser, callback):
    with server.guard("payments") as guard, pytest.raises(ApprovalRequired) as held:
        guard.run().call("pay", {"amount": 5000}, pytest.fail)
    back = callback(ALICE)
    assert browser.get(back).headers["location"] == "/runs"
    alice = identity(server, browser)
    assert (alice.name, alice.role, alice.groups) == ("alice@acme.example", "reviewer", ("finance",))
    with server.engine() as engine:
        assert engine.act(Answer(request=held.value.request_id, approved=True), alice.actor) == "approved"
    assert "code=" not in server.output
    assert parse_qs(urlsplit(back).query)["code"][0] not in server.log and SECRET not in server.log


def test_claims_may_come_from_user_info_and_one_group_as_text(server, browser, callback):
    browser.get(callback({}, user_info={**ALICE, "groups": "staff"}))
    assert (identity(server, browser).role, identity(server, browser).groups) == ("auditor", ())


def test_user_info_may_be_alone_in_verifying_the_address(server, browser, callback):
    browser.get(callback(THIN, user_info=ALICE))
    assert identity(server, browser).name == "alice@acme.example"


@pytest.mark.parametrize(
    ("claims", "options", "cause"),
    [
        ({**ALICE, "groups": ["treasury-fans"]}, {}, "None of your groups"),
        ({**ALICE, "email_verified": False}, {}, "verified"),
        (THIN, {}, "verified"),
        (THIN, {"user_info": {**ALICE, "email": "eve@acme.example"}}, "verified"),
        (THIN, {"user_info": {**ALICE, "sub": "2"}}, "verified"),
        ({"email_verified": True}, {"user_info": {**ALICE, "email_verified": False}}, "verified"),
        ({"groups": ["treasury"]}, {}, "sent no email"),
        ({}, {"user_info": {**ALICE, "sub": "2"}}, "None of your groups"),
        ({**ALICE, "nonce": "another"}, {}, "cannot be accepted"),
        ({**ALICE, "aud": "another", "azp": "runlatch"}, {}, "cannot be accepted"),
        ({**ALICE, "iss": "https://another.example"}, {}, "cannot be accepted"),
        ({**ALICE, "exp": 1}, {}, "cannot be accepted"),
        (ALICE, {"key": new_key()}, "cannot be accepted"),
        (ALICE, {"algorithm": "none"}, "cannot be accepted"),
    ],
)
def test_others_are_turned_away(browser, callback, claims, options, cause):
    reply = browser.get(callback(claims, **options))
    assert reply.status_code in (401, 403) and cause in reply.text and not browser.cookies


def test_a_login_ends_only_in_the_browser_that_began_it_and_only_once(server, browser, callback):
    back = callback(ALICE)
    with server.client() as other:
        assert other.get(back).status_code == 400
        other.get("/login/oidc")
        assert other.get(back).status_code == 400
        other.cookies = dict(browser.cookies)
        assert browser.get(back).status_code == 303
        assert other.get(back).status_code == 401 and identity(server, other) is None


@pytest.mark.parametrize(
    ("issuer", "approvers", "cause"),
    [
        ("http://login.example", "finance", "server.yaml:3: The issuer must start with https://"),
        ("https://login.example", "finanse", "Did you mean 'finance'?"),
    ],
)
def test_a_faulty_server_file_stops_the_start(tmp_path, monkeypatch, issuer, approvers, cause):
    monkeypatch.setenv("OIDC_SECRET", SECRET)
    (tmp_path / "runlatch.yaml").write_text(CONFIG)
    (tmp_path / "server.yaml").write_text(SERVER_FILE.format(issuer=issuer, approvers=approvers))
    done = runlatch("serve", "--port", 0, "--server-file", "server.yaml", cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
