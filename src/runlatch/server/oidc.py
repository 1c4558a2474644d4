"""Signing in through an OpenID Connect provider, with the code flow and PKCE."""

from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from runlatch.core.errors import InputError, NotFound, RunlatchError, Unavailable
from runlatch.core.values import decoder, encode
from runlatch.engine.protocol import Role
from runlatch.sdk.address import origin_fault
from runlatch.server import logs
from runlatch.server.edge import client_address
from runlatch.server.errors import Forbidden, Unauthenticated, status_of
from runlatch.server.settings import Oidc
from runlatch.server.signin import login_page, own_path, start_session
from runlatch.server.site import Site, site_of
from runlatch.server.tenants import Hosted

LOGIN_LASTS = 600  # seconds

_STRENGTH = ("auditor", "reviewer", "admin")
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_read_flow = decoder(dict[str, str]).decode


class Provider:
    """Any worker can finish a login, because its state, nonce and verifier wait in the browser's cookie."""

    def __init__(self, settings: Oidc) -> None:
        self._settings = settings
        self._client: Any = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(settings.scopes),
                "code_challenge_method": "S256",
                "timeout": 10,
            },
        )
        self.routes = [Route("/login/oidc", self.begin), Route("/login/oidc/callback", self.finish)]

    async def _metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = await self._client.load_server_metadata()
        if str(metadata.get("issuer")).rstrip("/") != self._settings.issuer.rstrip("/"):
            raise Unavailable("The identity provider calls itself by another name than `issuer`.")
        if any(origin_fault(str(metadata.get(name)).partition("?")[0]) for name in _ENDPOINTS):
            raise Unavailable("The identity provider has an endpoint that is not https.")
        return metadata

    async def begin(self, request: Request) -> Response:
        site, back = site_of(request), own_path(request.query_params.get("next"))
        try:
            await self._metadata()
            flow = await self._client.create_authorization_url(_callback(site))
        except Exception as error:
            return _failed(request, back, error)
        response = Response(status_code=303, headers={"location": flow.pop("url")})
        value = encode({**flow, "next": back[:500]}).hex()
        response.set_cookie(f"{site.cookie}-login", value, LOGIN_LASTS, secure=site.is_secure, httponly=True)
        return response

    async def finish(self, request: Request) -> Response:
        site, flow = site_of(request), {}
        try:
            flow = _flow(site, request)
            site.access.count_guess(client_address(request.scope))
            claims = await self._claims(site, flow, request.query_params["code"])
            hosted, role, groups = self._granted(site, claims)
            response = await start_session(request, hosted, self._name(claims), role, groups, flow["next"])
        except Exception as error:
            response = _failed(request, flow.get("next"), error)
        response.delete_cookie(f"{site.cookie}-login", secure=site.is_secure, httponly=True)
        return response

    async def _claims(self, site: Site, flow: dict[str, str], code: str) -> dict[str, Any]:
        metadata, settings = await self._metadata(), self._settings
        token = await self._client.fetch_access_token(
            _callback(site), code=code, code_verifier=flow["code_verifier"]
        )
        required = {
            "iss": {"essential": True, "values": [metadata["issuer"]]},
            "aud": {"essential": True, "values": [settings.client_id]},
        }
        claims = dict(await self._client.parse_id_token(token, flow["nonce"], claims_options=required))
        needed = {settings.name_claim, settings.groups_claim}
        if settings.name_claim == "email":
            needed.add("email_verified")
        if "userinfo_endpoint" in metadata and not needed <= set(claims):
            more = await self._client.userinfo(token=token)
            if more.get("sub") == claims["sub"]:
                claims = _completed(claims, more)
        return claims

    def _name(self, claims: dict[str, Any]) -> str:
        """The name decides whose requests a person may answer, so it must not be theirs to choose."""
        claim = self._settings.name_claim
        if not isinstance(name := claims.get(claim), str):
            raise Forbidden(
                f"The identity provider sent no {claim}. The server's `name_claim` names the claim."
            )
        if claim == "email" and claims.get("email_verified") not in (True, "true"):
            raise Forbidden("The identity provider does not say that your email address is verified.")
        return name

    def _granted(self, site: Site, claims: dict[str, Any]) -> tuple[Hosted, Role, tuple[str, ...]]:
        """The first tenant that a grant gives, with the strongest role and all approver groups there."""
        given = claims.get(self._settings.groups_claim)
        groups = given if isinstance(given, list) else [given]
        grants = [grant for grant in self._settings.grants if grant.group in groups]
        if not grants:
            raise Forbidden("None of your groups has access to Runlatch. Ask whoever runs this server.")
        tenants = [grant.tenant or site.first_tenant for grant in grants]
        grants = [grant for grant, tenant in zip(grants, tenants, strict=True) if tenant == tenants[0]]
        if (hosted := site.tenants.get(tenants[0])) is None:
            raise NotFound("Your tenant is no longer on this server.")
        role = max((grant.role for grant in grants), key=_STRENGTH.index)
        return hosted, role, tuple(sorted({group for grant in grants for group in grant.approvers}))


def _completed(claims: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    """The ID token's claims win, but `email_verified` speaks only for the address beside it."""
    both = {**more, **claims}
    if "email" not in claims:
        both["email_verified"] = more.get("email_verified", claims.get("email_verified"))
    elif more.get("email", claims["email"]) != claims["email"]:
        both["email_verified"] = claims.get("email_verified")
    return both


def _callback(site: Site) -> str:
    return f"{site.settings.url}/login/oidc/callback"


def _flow(site: Site, request: Request) -> dict[str, str]:
    try:
        flow = _read_flow(bytes.fromhex(request.cookies.get(f"{site.cookie}-login", "")))
    except ValueError:
        flow = {}
    if not {"state", "nonce", "code_verifier", "next"} <= set(flow) or flow[
        "state"
    ] != request.query_params.get("state"):
        raise InputError(f"This sign-in is too old, or began elsewhere. Start again at {site.settings.url}.")
    if "code" not in request.query_params:
        raise Unauthenticated("The identity provider did not sign you in.")
    return flow


def _failed(request: Request, back: str | None, error: Exception) -> Response:
    logs.seldom(
        "sign_in_failed", cause=str(error) if isinstance(error, RunlatchError) else type(error).__name__
    )
    if isinstance(error, AuthlibBaseError | JoseError):
        error = Unauthenticated("The identity provider's answer cannot be accepted.")
    elif not isinstance(error, RunlatchError):
        error = Unavailable("The identity provider cannot be reached, or is not one.")
    return login_page(request, back, str(error), status_of(error))
