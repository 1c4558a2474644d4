"""Starts a server: checks everything once, opens the port, and runs the workers."""

import os
import signal
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec

import msgspec

from runlatch.core.errors import ConfigError, InputError, Unavailable, missing_extra, suggestion
from runlatch.server import credentials, logs
from runlatch.server.settings import Settings
from runlatch.server.tenants import Tenants

_NEEDED = ("starlette", "uvicorn", "httptools", "authlib", "prometheus_client", "opentelemetry")


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        place = f"{settings.host} port {settings.port}"
        raise Unavailable(f"Cannot listen on {place}: {cause}. Choose another --host or --port.") from None


def _check_tls(settings: Settings) -> None:
    if settings.tls_certificate:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
        except OSError as error:
            is_read = isinstance(error, ssl.SSLError)
            cause = "they are not a PEM certificate and its unencrypted key" if is_read else error.strerror
            raise InputError(f"{settings.tls_certificate} and {settings.tls_key}: {cause}.") from None


def _check_grants(settings: Settings, tenants: Tenants) -> None:
    names = [hosted.name for hosted in tenants.all()]
    for grant in settings.oidc.grants if settings.oidc else ():
        try:
            if grant.tenant is None and len(names) > 1:
                raise InputError("The server has several tenants, so it needs a `tenant`.")
            if (hosted := tenants.get(grant.tenant or names[0])) is None:
                raise InputError(f"There is no tenant {grant.tenant}.{suggestion(grant.tenant or '', names)}")
            credentials.check_groups(hosted.engine.tenant, grant.role, grant.approvers)
        except InputError as error:
            raise ConfigError(f"In the OIDC grant for {grant.group}: {error}") from None


def require_extra() -> None:
    if any(find_spec(name) is None for name in _NEEDED):
        raise missing_extra("server", "The server")


def launch(settings: Settings, listening: Callable[[Settings, Tenants], None]) -> None:
    """Serves until interrupted. `listening` is called once the port is open, with the port filled in."""
    require_extra()
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from runlatch.server.app import App
    from runlatch.server.connection import Connection

    _check_tls(settings)
    with closing(Tenants(settings)) as tenants:
        _check_grants(settings, tenants)
        listener = _listen(settings)
        settings = msgspec.structs.replace(settings, port=listener.getsockname()[1])
        listening(settings, tenants)
    config = uvicorn.Config(
        partial(App, settings),
        factory=True,
        workers=settings.workers,
        lifespan="on",
        http=Connection,
        ws="none",
        log_config=logs.CONFIG,
        access_log=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's, so that it closes first
        timeout_graceful_shutdown=5,
        timeout_worker_healthcheck=30,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
    )
    with listener, tempfile.TemporaryDirectory(prefix="runlatch-") as scratch, suppress(KeyboardInterrupt):
        if settings.workers == 1:
            # uvicorn raises the signal again once it has stopped, and the caller must get to tidy up.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            uvicorn.Server(config).run([listener])
        else:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = scratch
            Multiprocess(config, sockets=[listener]).run()
