"""An OpenID Connect provider on loopback: discovery, keys, the code flow with PKCE, and user info."""

import json
import secrets
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import contextmanager
from hashlib import sha256
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.server.mocks import answering

CLIENT, SECRET = "runlatch", "the-client-secret"


def new_key():
    return rsa.generate_private_key(65537, 2048)


class Provider:
    def __init__(self):
        self.issuer, self._key, self._codes, self._users = "", new_key(), {}, {}

    def authorize(self, url, claims, user_info=None, key=None, algorithm="RS256"):
        """Signs a person in, and returns where their browser goes next."""
        asked, code = dict(parse_qsl(urlsplit(url).query)), secrets.token_hex(16)
        assert url.startswith(f"{self.issuer}/authorize?")
        assert (asked["response_type"], asked["client_id"], asked["code_challenge_method"]) == (
            "code",
            CLIENT,
            "S256",
        )
        now = int(time.time())
        standard = {
            "iss": self.issuer,
            "aud": CLIENT,
            "sub": "1",
            "iat": now,
            "exp": now + 300,
            "nonce": asked["nonce"],
        }
        key = None if algorithm == "none" else key or self._key
        self._codes[code] = asked, jwt.encode(standard | claims, key, algorithm, {"kid": "one"})
        self._users[f"Bearer {code}"] = {"sub": "1", **(user_info or {})}
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def _token(self, headers, form):
        asked, id_token = self._codes.pop(form["code"], ({}, None))
        challenge = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        if headers["authorization"] != "Basic " + b64encode(f"{CLIENT}:{SECRET}".encode()).decode():
            return 401, {"error": "invalid_client"}
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge, form["redirect_uri"]):
            return 400, {"error": "invalid_grant"}
        return 200, {"access_token": form["code"], "token_type": "Bearer", "id_token": id_token}

    def respond(self, path, headers, body):
        status = 200
        if path == "/token":
            status, reply = self._token(headers, dict(parse_qsl(body.decode())))
        elif path == "/userinfo":
            reply = self._users[headers["authorization"]]
        elif path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
            reply = {"keys": [{**key, "kid": "one"}]}
        else:
            assert path == "/.well-known/openid-configuration"
            reply = {
                "issuer": self.issuer,
                "authorization_endpoint": f"{self.issuer}/authorize",
                "token_endpoint": f"{self.issuer}/token",
                "userinfo_endpoint": f"{self.issuer}/userinfo",
                "jwks_uri": f"{self.issuer}/keys",
                "id_token_signing_alg_values_supported": ["RS256", "HS256", "none"],
            }
        return status, json.dumps(reply).encode()


@contextmanager
def providing():
    provider = Provider()
    with answering(provider.respond) as provider.issuer:
        yield provider
