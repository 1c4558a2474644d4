"""Verifies bearer tokens: a JWT against its issuer's keys, or any token by introspection (RFC 7662).

Both fail closed. `TokenRejected` says why in our own words, and never quotes a token or a reply.
"""

import json
import threading
import time
from base64 import b64encode
from collections.abc import Collection
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

import jwt

from runlatch.core.errors import InputError, RunlatchError
from runlatch.sdk.address import is_loopback

# No shared-secret algorithm: whoever can verify such a token can also make one.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
MAX_TOKEN = 16 << 10
MAX_REPLY = 1 << 20
CLOCK_SKEW = 30  # seconds by which the issuer's clock may be ahead; an expiry gets none
UNKNOWN_KEY_PAUSE = 10.0  # seconds between the fetches that unknown key ids cause
FAILURE_PAUSE = 1.0

_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidIssuerError: "it is from another issuer",
    jwt.InvalidAudienceError: "it is for another audience",
}


class TokenRejected(RunlatchError):
    """A token is not good, or nobody could say that it is."""


class IssuerUnavailable(TokenRejected):
    """The keys or the introspection endpoint could not be read."""


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class _Endpoint:
    """An issuer's JSON endpoint, on https or loopback. A redirect could lead elsewhere, so it fails."""

    def __init__(self, what: str, url: str, timeout: float) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise InputError(f"The address of {what} is not a URL.") from None
        local = is_loopback(parts.hostname or "")
        if not parts.hostname or parts.scheme not in (("http", "https") if local else ("https",)):
            raise InputError(f"The address of {what} must start with https://, or be on loopback.")
        if parts.username is not None:
            raise InputError(f"The address of {what} must not hold a user name or a password.")
        self._what, self._url, self._timeout = what, url, timeout
        self._opener = build_opener(_NoRedirects, ProxyHandler({} if local else None))

    def read(self, form: dict[str, str] | None = None, **headers: str) -> dict[str, Any]:
        data = None if form is None else urlencode(form).encode()
        request = Request(self._url, data, {"Accept": "application/json", **headers})
        until, body = time.monotonic() + self._timeout, bytearray()
        try:
            with self._opener.open(request, timeout=self._timeout) as reply:
                while chunk := reply.read1(1 << 16):
                    body += chunk
                    if len(body) > MAX_REPLY or time.monotonic() > until:
                        raise self.failure("is too large or too slow")
            document = json.loads(body)
        except HTTPError as error:
            error.close()
            raise self.failure(f"answered {error.code}") from None
        except (OSError, HTTPException):
            raise self.failure("cannot be reached") from None
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise self.failure("is not a JSON object")
        return document

    def failure(self, cause: str) -> IssuerUnavailable:
        return IssuerUnavailable(f"{self._what} {cause}")


def _check_shape(token: object) -> None:
    if not isinstance(token, str) or not token:
        raise TokenRejected("there is no token")
    if len(token) > MAX_TOKEN or not token.isascii():
        raise TokenRejected("it is malformed")


def _check_expiry(claims: dict[str, Any]) -> None:
    expiry = claims.get("exp")
    if expiry is not None and (type(expiry) not in (int, float) or not expiry > time.time()):
        raise TokenRejected("it has expired")


class JwtVerifier:
    """Safe across threads. With `audience=None` the caller must check `aud` itself.

    Keys are kept for `cache_for` seconds and never used after. An unknown key id fetches them again.
    """

    def __init__(
        self,
        jwks_url: str,
        *,
        issuer: str,
        audience: str | None,
        algorithms: Collection[str] = ALGORITHMS,
        timeout: float = 5,
        cache_for: float = 300,
    ) -> None:
        if not algorithms or not set(algorithms) <= set(ALGORITHMS):
            raise InputError(f"`algorithms` must be a list of some of: {', '.join(ALGORITHMS)}.")
        if not issuer:
            raise InputError("`issuer` must name who signs the tokens.")
        self._endpoint = _Endpoint("the issuer's key set", jwks_url, timeout)
        self._issuer, self._audience, self._algorithms = issuer, audience, tuple(algorithms)
        self._cache_for, self._fetching = cache_for, threading.Lock()
        self._keys: list[dict[str, Any]] = []
        self._fresh_until = self._next_search = self._next_try = float("-inf")

    def claims(self, token: str) -> dict[str, Any]:
        """The claims of a good token. Raises `TokenRejected`."""
        _check_shape(token)
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise TokenRejected("it is malformed") from None
        if (algorithm := header.get("alg")) not in self._algorithms:
            raise TokenRejected("its algorithm is not allowed")
        for key in self._candidates(header.get("kid"), algorithm):
            if (claims := self._decode(token, key, algorithm)) is not None:
                _check_expiry(claims)
                return claims
        raise TokenRejected("no key of the issuer signed it")

    def _decode(self, token: str, key: dict[str, Any], algorithm: str) -> dict[str, Any] | None:
        try:
            public = jwt.PyJWK(key, algorithm).key
        except (jwt.PyJWTError, ValueError, TypeError):
            return None  # a key of another type
        try:
            return jwt.decode(
                token,
                public,
                [algorithm],
                {"require": ["exp", "iss", "sub"], "verify_aud": self._audience is not None},
                issuer=[self._issuer],
                audience=self._audience,
                leeway=CLOCK_SKEW,
            )
        except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
            return None
        except jwt.MissingRequiredClaimError as error:
            raise TokenRejected(f"it has no '{error.claim}' claim") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            raise TokenRejected(_CAUSES.get(type(error), "it is malformed")) from None

    def _candidates(self, key_id: str | None, algorithm: str) -> list[dict[str, Any]]:
        def fitting() -> list[dict[str, Any]]:
            return [
                key
                for key in self._keys
                if key_id in (None, key.get("kid"))
                and key.get("alg", algorithm) == algorithm
                and key.get("use", "sig") == "sig"
            ]

        if time.monotonic() < self._fresh_until and (found := fitting()):
            return found
        with self._fetching:
            now = time.monotonic()
            if now >= self._fresh_until:
                self._fetch(now)
            elif not fitting() and now >= self._next_search:
                self._next_search = now + UNKNOWN_KEY_PAUSE
                self._fetch(now)
            return fitting()

    def _fetch(self, now: float) -> None:
        if now < self._next_try:  # so that callers do not queue for one time-out each
            raise self._endpoint.failure("could not be read a moment ago")
        try:
            if not isinstance(keys := self._endpoint.read().get("keys"), list):
                raise self._endpoint.failure("has no keys")
        except IssuerUnavailable:
            self._next_try = time.monotonic() + FAILURE_PAUSE
            raise
        self._keys = [key for key in keys if isinstance(key, dict)]
        self._fresh_until = now + self._cache_for


class Introspector:
    """Asks the issuer each time, so that a revocation counts at once. The caller checks `aud`."""

    def __init__(self, url: str, *, client_id: str, client_secret: str, timeout: float = 5) -> None:
        self._endpoint = _Endpoint("the introspection endpoint", url, timeout)
        pair = f"{quote_plus(client_id)}:{quote_plus(client_secret)}"  # RFC 6749, section 2.3.1
        self._authorization = f"Basic {b64encode(pair.encode()).decode()}"

    def claims(self, token: str) -> dict[str, Any]:
        """The claims of an active token. Raises `TokenRejected`."""
        _check_shape(token)
        form = {"token": token, "token_type_hint": "access_token"}
        claims = self._endpoint.read(form, Authorization=self._authorization)
        if claims.get("active") is not True:
            raise TokenRejected("its issuer says that it is not active")
        _check_expiry(claims)
        return claims


def scopes_of(claims: dict[str, Any]) -> tuple[str, ...] | None:
    """The granted scopes: `scope` as RFC 9068 has it, or `scp`. None where the token does not say."""
    granted = claims.get("scope", claims.get("scp"))
    if isinstance(granted, str):
        return tuple(granted.split())
    if isinstance(granted, list) and all(isinstance(scope, str) for scope in granted):
        return tuple(granted)
    return None
