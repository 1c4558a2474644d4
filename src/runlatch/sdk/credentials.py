"""Providers of a credential's facts, for `guard.tool(credential=...)`. The token itself stays here."""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from runlatch.core.errors import InputError, suggestion
from runlatch.core.ledger import Credential
from runlatch.sdk.tokens import ALGORITHMS, Introspector, JwtVerifier, TokenRejected, scopes_of

__all__ = ["introspection", "jwt", "reference"]

Provider = Callable[[], Credential]
Token = str | Callable[[], str]  # the token, or a function that gives the one that the tool will send

_CLAIMS = {"subject": "sub", "task": "task", "environment": "environment", "shared": "shared"}
_LAST_SECOND = 253_402_300_799  # of the year 9999


def jwt(
    token: Token,
    *,
    jwks_url: str,
    issuer: str,
    revocation: str | None = None,
    task: str | None = None,
    environment: str | None = None,
    shared: bool | None = None,
    claims: Mapping[str, str] | None = None,
    algorithms: Collection[str] = ALGORITHMS,
    timeout: float = 5,
    cache_for: float = 300,
) -> Provider:
    """Verifies a JWT against its issuer's keys. The ledger then compares its audience with the tool's.

    `task`, `environment` and `shared` stand in where the token has no such claim. `claims` names the
    claim that holds a fact, as in `{"subject": "azp"}`. `revocation` is where the token can be revoked.
    """
    verifier = JwtVerifier(
        jwks_url, issuer=issuer, audience=None, algorithms=algorithms, timeout=timeout, cache_for=cache_for
    )
    stated = Credential(
        issuer=issuer, revocation=revocation, task=task, environment=environment, shared=shared
    )
    return _provider(token, verifier.claims, stated, claims or {})


def introspection(
    token: Token,
    *,
    url: str,
    client_id: str,
    client_secret: str,
    issuer: str | None = None,
    revocation: str | None = None,
    task: str | None = None,
    environment: str | None = None,
    shared: bool | None = None,
    claims: Mapping[str, str] | None = None,
    timeout: float = 5,
) -> Provider:
    """Asks the issuer about a token at each call (RFC 7662). The other options are those of `jwt`."""
    introspector = Introspector(url, client_id=client_id, client_secret=client_secret, timeout=timeout)
    stated = Credential(
        issuer=issuer, revocation=revocation, task=task, environment=environment, shared=shared
    )
    return _provider(token, introspector.claims, stated, claims or {})


def reference(
    name: str,
    *,
    subject: str | None = None,
    task: str | None = None,
    issuer: str | None = None,
    audience: str | None = None,
    environment: str | None = None,
    expires_at: datetime | None = None,
    shared: bool | None = None,
    revocation: str | None = None,
    scopes: Collection[str] | None = None,
) -> Provider:
    """Facts that you state about a credential kept elsewhere, such as in a vault. Nothing verifies them."""
    if expires_at is not None and (not isinstance(expires_at, datetime) or expires_at.tzinfo is None):
        raise InputError("`expires_at` must be a datetime with a time zone.")
    credential = Credential(
        reference=name,
        subject=subject,
        task=task,
        issuer=issuer,
        audience=audience,
        environment=environment,
        expires_at=expires_at,
        shared=shared,
        revocation=revocation,
        scopes=None if scopes is None else tuple(scopes.split() if isinstance(scopes, str) else scopes),
    )
    return lambda: credential


def _provider(
    token: Token, verify: Callable[[str], dict[str, Any]], stated: Credential, renamed: Mapping[str, str]
) -> Provider:
    for fact in renamed.keys() - _CLAIMS.keys():
        raise InputError(f"`claims` cannot name '{fact}'.{suggestion(fact, _CLAIMS)}")
    names = {**_CLAIMS, **renamed}

    def provide() -> Credential:
        current = token() if callable(token) else token
        try:
            claims = verify(current)
        except TokenRejected as error:
            return Credential(rejected=str(error))
        if stated.issuer is not None and claims.get("iss", stated.issuer) != stated.issuer:
            return Credential(rejected="it is from another issuer")
        return _facts(current, claims, stated, names)

    return provide


def _facts(token: str, claims: dict[str, Any], stated: Credential, names: Mapping[str, str]) -> Credential:
    def text(value: Any) -> str | None:
        return value if isinstance(value, str) and token not in value else None

    audience, expiry = claims.get("aud"), claims.get("exp")
    if isinstance(audience, list):  # several audiences equal no one audience, and so they stop the call
        audience = " ".join(map(str, audience))
    shared = claims.get(names["shared"], stated.shared)
    key = text(claims.get("jti"))  # some issuers give an opaque token as its own id
    return Credential(
        reference=f"jti:{key}" if key else f"sha256:{sha256(token.encode()).hexdigest()[:16]}",
        subject=text(claims.get(names["subject"])),
        task=text(claims.get(names["task"], stated.task)),
        issuer=text(claims.get("iss", stated.issuer)),
        audience=text(audience),
        environment=text(claims.get(names["environment"], stated.environment)),
        expires_at=None if expiry is None else datetime.fromtimestamp(min(expiry, _LAST_SECOND), UTC),
        shared=shared if isinstance(shared, bool) else None,
        revocation=stated.revocation,
        scopes=scopes_of(claims),
    )
