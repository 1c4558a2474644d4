"""What machines ask about the server itself: its health, its metrics and its API's description."""

import asyncio
import time

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runlatch.core.errors import RunlatchError
from runlatch.server import api, openapi
from runlatch.server.site import Site, site_of
from runlatch.server.tenants import Hosted

HEALTH_PATHS = ("/healthz", "/readyz")
READY_TIMEOUT = 2  # seconds

_GAUGES = {
    "requests_pending": ("Requests that wait for a reviewer.", "requests", "status = 'pending'"),
    "incidents_open": ("Incidents that nobody has acknowledged.", "incidents", "status = 'open'"),
    "suspensions": ("Runs, agents and tools that are suspended.", "suspensions", "1 = 1"),
    "runs_unsealed": ("Runs with records that await the sealer.", "runs", "unsealed = 1 AND sealed < seq"),
}


async def healthz(_: Request) -> Response:
    return JSONResponse({"status": "alive"})


async def _answers(hosted: Hosted) -> bool:
    try:
        async with asyncio.timeout(READY_TIMEOUT):
            select = "SELECT 1 FROM tenants WHERE name = ?"
            return bool(
                await hosted.lanes.credentials.run(hosted.engine.tenant.store.query, select, [hosted.name])
            )
    except (RunlatchError, TimeoutError):
        return False


async def readyz(request: Request) -> Response:
    """Ready while any store answers. Anyone may ask, so the stores are asked once a second at most."""
    site = site_of(request)
    if site.readiness is None or (site.readiness[1].done() and time.monotonic() > site.readiness[0]):
        stores = {hosted.lanes: hosted for hosted in site.tenants.all()}
        site.readiness = time.monotonic() + 1, asyncio.gather(*map(_answers, stores.values()))
    answers = await asyncio.shield(site.readiness[1])
    if not any(answers):
        return JSONResponse({"status": "unavailable"}, 503)
    return JSONResponse({"status": "ready" if all(answers) else "degraded"})


def _metrics(site: Site, hosted: Hosted) -> bytes:
    counts = ", ".join(
        f"(SELECT count(*) FROM {table} WHERE tenant = ? AND {which})" for _, table, which in _GAUGES.values()
    )
    [row] = hosted.engine.tenant.store.query(f"SELECT {counts}", [hosted.name] * len(_GAUGES))
    gauges = {name: (about[0], count) for (name, about), count in zip(_GAUGES.items(), row, strict=True)}
    stale = "1 while the files do not load, and the last good configuration is in force."
    gauges["config_stale"] = stale, int(site.tenants.is_stale(hosted))
    return site.telemetry.exposition(hosted.name, gauges)


async def metrics(request: Request) -> Response:
    site = site_of(request)
    try:
        caller = await api.bearer(site, request.scope, dict(request.scope["headers"]))
        caller.require(("auditor", "admin"))
        text = await caller.hosted.lanes.operators.run(_metrics, site, caller.hosted)
    except RunlatchError as error:
        status, body = api.failure(error)
        return Response(body, status, media_type="application/json")
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def description(_: Request) -> Response:
    return Response(openapi.document(), media_type="application/json")


routes = [
    Route("/healthz", healthz),
    Route("/readyz", readyz),
    Route("/metrics", metrics),
    Route("/openapi.json", description),
]
