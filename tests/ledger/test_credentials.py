import json
import threading
import time
from base64 import b64decode
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from runlatch import credentials
from runlatch.core.errors import InputError
from runlatch.sdk.tokens import MAX_REPLY, IssuerUnavailable, JwtVerifier, TokenRejected

ISSUER = "https://id.example"
KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))


def public(key, key_id, algorithm="ES256"):
    return {**jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True), "kid": key_id}


def signed(key=KEY, key_id="one", algorithm="ES256", **claims):
    claims = {"iss": ISSUER, "sub": "payments", "aud": "bank", "exp": int(time.time()) + 600, **claims}
    given = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(given, key, algorithm, {"kid": key_id} if key_id else {})


@pytest.fixture
def issuer():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
            server.may_answer.wait(30)
            self.send_response(server.status)
            self.send_header("Location", f"{server.url}/elsewhere")
            self.end_headers()
            self.wfile.write(server.body if type(server.body) is bytes else json.dumps(server.body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.status, server.asked = f"http://127.0.0.1:{server.server_port}", 200, []
    server.body, server.may_answer = {"keys": [public(KEY, "one")]}, threading.Event()
    server.may_answer.set()
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    yield server
    server.may_answer.set()
    server.shutdown()
    server.server_close()


def verifier(issuer, **options):
    return JwtVerifier(issuer.url, issuer=ISSUER, audience="bank", **options)


def test_a_jwt_gives_its_facts_and_its_claims_outweigh_what_is_stated(issuer):
    token = signed(jti="j7", scp=["a", "b"], aud=["bank"], env="staging", exp=4_000_000_000)
    stated = {"task": "t1", "environment": "prod", "shared": False, "claims": {"environment": "env"}}
    facts = credentials.jwt(lambda: token, jwks_url=issuer.url, issuer=ISSUER, **stated)()
    assert (facts.reference, facts.subject, facts.audience) == ("jti:j7", "payments", "bank")
    assert (facts.task, facts.environment, facts.shared, facts.scopes) == ("t1", "staging", False, ("a", "b"))
    assert facts.expires_at.timestamp() == 4_000_000_000
    assert facts.revocation is None


def test_several_audiences_are_not_one_and_sharing_is_not_assumed(issuer):
    facts = credentials.jwt(signed(aud=["bank", "mail"]), jwks_url=issuer.url, issuer=ISSUER)()
    assert (facts.audience, facts.shared, facts.scopes) == ("bank mail", None, None)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: signed(exp=int(time.time()) - 1), "expired"),
        (lambda: signed(exp=None), "no 'exp' claim"),
        (lambda: signed(nbf=int(time.time()) + 500), "not valid yet"),
        (lambda: signed(iss="https://id"), "another issuer"),
        (lambda: signed(aud="mail"), "another audience"),
        (lambda: signed(OTHER_KEY), "no key of the issuer"),
        (lambda: signed(None, algorithm="none"), "algorithm"),
        (lambda: signed("s" * 32, algorithm="HS256"), "algorithm"),
        (lambda: "not.a.token", "malformed"),
        (lambda: "é" * 10, "malformed"),
        (lambda: signed(pad="x" * 20_000), "malformed"),
        (lambda: None, "no token"),
    ],
)
def test_a_bad_token_is_rejected_in_our_own_words(issuer, make, cause):
    with pytest.raises(TokenRejected, match=cause) as raised:
        verifier(issuer).claims(make())
    assert "eyJ" not in repr(raised.value)


def test_each_kind_of_key_verifies_only_what_it_is_for(issuer):
    big, edwards = rsa.generate_private_key(65537, 2048), ed25519.Ed25519PrivateKey.generate()
    keys = [
        7,
        {"kty": "oct", "k": "AA"},
        public(KEY, "one"),
        public(big, "r", "RS256"),
        public(edwards, "e", "EdDSA"),
    ]
    issuer.body = {"keys": [*keys, {**public(OTHER_KEY, "enc"), "use": "enc"}]}
    checking = verifier(issuer)
    for token in (signed(big, "r", "RS256"), signed(big, None, "PS256"), signed(edwards, None, "EdDSA")):
        assert checking.claims(token)["sub"] == "payments"
    for token in (signed(OTHER_KEY, "enc"), signed(big, "one", "RS256")):
        with pytest.raises(TokenRejected, match="no key"):
            checking.claims(token)
    with pytest.raises(TokenRejected, match="algorithm"):
        verifier(issuer, algorithms=["RS256"]).claims(signed())


def test_keys_are_cached_follow_a_rotation_and_are_not_fetched_for_each_stranger(issuer):
    checking = verifier(issuer)
    checking.claims(signed())
    checking.claims(signed())
    assert len(issuer.asked) == 1
    issuer.body = {"keys": [public(OTHER_KEY, "two")]}
    checking.claims(signed(OTHER_KEY, "two"))
    for key_id in ("one", "three", "four"):
        with pytest.raises(TokenRejected):
            checking.claims(signed(key_id=key_id))
    assert len(issuer.asked) == 2


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (500, {}),
        (302, {}),
        (200, b"<html>"),
        (200, []),
        (200, {}),
        (200, b"[" * 9999),
        (200, b" " * (MAX_REPLY + 1)),
    ],
    ids=range(7),
)
def test_stale_keys_are_not_used_when_the_issuer_fails(issuer, status, body):
    checking = verifier(issuer, cache_for=0)
    checking.claims(signed())
    issuer.status, issuer.body = status, body
    with pytest.raises(IssuerUnavailable):
        checking.claims(signed())
    assert len(issuer.asked) == 2  # no redirect was followed


def test_a_silent_issuer_times_out(issuer):
    issuer.may_answer.clear()
    facts = credentials.jwt(signed(), jwks_url=issuer.url, issuer=ISSUER, timeout=0.05)()
    assert facts.rejected == "the issuer's key set cannot be reached"


@pytest.mark.parametrize(
    "url",
    [
        "http://id.example/i",
        "http://127.0.0.1.example/",
        "ftp://localhost/",
        "https://a:b@id.example",
        "id",
        "https://[",
    ],
)
def test_an_address_must_be_https_or_loopback(url):
    with pytest.raises(InputError):
        credentials.introspection("t", url=url, client_id="a", client_secret="b")
    with pytest.raises(InputError):
        credentials.jwt("t", jwks_url=url, issuer=ISSUER)


def test_introspection_sees_a_revocation_at_once(bank, client):
    provider = credentials.introspection(
        client.write_token, url=f"{bank.url}/introspect", client_id="a", client_secret="b"
    )
    assert (provider().subject, provider().scopes) == ("payments", ("payments:write",))
    bank.revoked.add(provider().reference.removeprefix("jti:"))
    assert "not active" in provider().rejected


def test_introspection_authenticates_and_keeps_an_echoed_token_out(issuer):
    provider = credentials.introspection(
        "opaque-7", url=issuer.url, client_id="a:b", client_secret="c d", issuer=ISSUER
    )
    issuer.body = {"active": True, "jti": "opaque-7", "sub": "payments"}
    assert "opaque" not in repr(provider())
    headers, form = issuer.asked[0]
    assert b64decode(headers["Authorization"].removeprefix("Basic ")) == b"a%3Ab:c+d"
    assert form.startswith(b"token=opaque-7&")
    for body in (
        {"active": "true"},
        {"active": True, "exp": 1},
        {"active": True, "iss": "https://x.example"},
    ):
        issuer.body = body
        assert provider().rejected


def test_a_reference_states_facts():
    assert credentials.reference("vault://x", scopes="a b")().scopes == ("a", "b")
    with pytest.raises(InputError, match="time zone"):
        credentials.reference("vault://x", expires_at=datetime(2030, 1, 1))
