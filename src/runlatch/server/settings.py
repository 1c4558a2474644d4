"""The server's own settings. They belong to no tenant, so no tenant's file can change them."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from runlatch.config.documents import read_document
from runlatch.core.errors import ConfigError
from runlatch.core.rulebook import Spec
from runlatch.sdk.address import is_loopback, origin_fault

DEFAULT_PORT = 8750

Positive = Annotated[int, Meta(ge=1)]
Text = Annotated[str, Meta(min_length=1)]


class Grant(Spec, frozen=True, kw_only=True):
    """What the members of one of the provider's groups may do."""

    group: Text
    role: Literal["reviewer", "auditor", "admin"]
    tenant: Text | None = None  # may be left out where the server has one
    approvers: tuple[Text, ...] = ()


class Oidc(Spec, frozen=True, kw_only=True):
    issuer: Text
    client_id: Text
    client_secret: Text
    grants: Annotated[tuple[Grant, ...], Meta(min_length=1)]
    scopes: tuple[Text, ...] = ("openid", "email", "profile")
    name_claim: Text = "email"
    groups_claim: Text = "groups"


class Settings(Spec, frozen=True, kw_only=True):
    config: Text | None = None
    tenants: Text | None = None
    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = DEFAULT_PORT
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    public_url: Text | None = None
    allowed_hosts: tuple[Text, ...] = ()
    tls_certificate: Text | None = None
    tls_key: Text | None = None
    requests_per_second: Positive = 10_000  # for each token or session, on each worker
    session_hours: Annotated[int, Meta(ge=1, le=24 * 90)] = 12
    seal_seconds: Annotated[int, Meta(ge=1, le=86_400)] = 30  # each seal adds a leaf for each active run
    oidc: Oidc | None = None

    @property
    def address(self) -> str:
        """Where the server listens, as a URL."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        scheme = "https" if self.tls_certificate else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def url(self) -> str:
        """Where people reach it."""
        return (self.public_url or self.address).rstrip("/")

    @property
    def hosts(self) -> frozenset[str]:
        """The names that a request's Host may give."""
        own = (urlsplit(url).hostname or "" for url in (self.address, self.url))
        return frozenset(
            name.lower() for name in ("localhost", "127.0.0.1", "::1", *own, *self.allowed_hosts)
        )


def load_settings(file: Path | None, options: dict[str, Any]) -> Settings:
    """The server file, if any, under the options that were given. Raises `ConfigError`."""
    settings = Settings()
    if file is not None:
        document = read_document(file, os.environ)
        settings = document.convert(Settings)
        if faults := [document.fault(place, cause) for place, cause in _faults(settings)]:
            raise ConfigError(*faults)
        paths = {
            name: getattr(settings, name) for name in ("config", "tenants", "tls_certificate", "tls_key")
        }
        beside = {name: str(file.parent / Path(path).expanduser()) for name, path in paths.items() if path}
        settings = msgspec.structs.replace(settings, **beside)
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if "config" in given or "tenants" in given:
        given = {"config": None, "tenants": None, **given}
    settings = msgspec.structs.replace(settings, **given)
    if faults := [cause for _, cause in _faults(settings)]:
        raise ConfigError(*faults)
    if not (is_loopback(settings.host) or settings.tls_certificate or settings.public_url):
        raise ConfigError(
            f"On {settings.host}, plain http would show tokens to the network. Give --tls-certificate and "
            "--tls-key, or the --public-url of the proxy that serves https."
        )
    return settings


def _faults(settings: Settings) -> list[tuple[tuple[str, ...], str]]:
    faults: list[tuple[tuple[str, ...], str]] = []
    if settings.config and settings.tenants:
        faults.append((("tenants",), "Give one configuration or a folder of tenants, not both."))
    if bool(settings.tls_certificate) != bool(settings.tls_key):
        faults.append(((), "TLS needs both a certificate and its key."))
    if settings.public_url is not None:
        if fault := origin_fault(settings.public_url):
            faults.append((("public_url",), f"The public URL {fault}."))
        elif urlsplit(settings.public_url).path.strip("/"):
            faults.append((("public_url",), "The public URL takes no path: give Runlatch a host of its own."))
    for host in settings.allowed_hosts:
        if not is_loopback(host) and (host.count(":") == 1 or any(mark in host for mark in "/* ")):
            faults.append((("allowed_hosts",), f"The allowed host {host} must be a name, with no port or *."))
    if settings.oidc is not None:
        if fault := origin_fault(settings.oidc.issuer):
            faults.append((("oidc", "issuer"), f"The issuer {fault}."))
        if "openid" not in settings.oidc.scopes:
            faults.append((("oidc", "scopes"), "The scopes must include openid."))
    return faults
