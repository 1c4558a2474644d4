"""Bundles to download."""

import re
from collections.abc import AsyncIterator

from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from runlatch.core.errors import InputError, NotFound
from runlatch.engine.operator.evidence import ListSigningKeys
from runlatch.engine.protocol import Export
from runlatch.server import logs
from runlatch.server.console.drawing import draw
from runlatch.server.console.forms import message, period
from runlatch.server.errors import status_of
from runlatch.server.visits import Visit, page


async def _draw_evidence(visit: Visit, error: Exception | None = None) -> Response:
    return await draw(
        visit,
        "evidence.html",
        status_of(error) if error else 200,
        keys=await visit.ask(ListSigningKeys()),
        error=str(error or ""),
    )


@page()
async def evidence(visit: Visit) -> Response:
    return await _draw_evidence(visit)


@page(roles=Export.roles)
async def bundle(visit: Visit) -> Response:
    form = visit.form
    try:
        if "run" in form and not form["run"].strip():
            raise InputError("Name the run.")
        export = message(Export, form, "run", **period(form))
        chunks = await visit.run(visit.engine.export, export)
    except (InputError, NotFound) as error:
        return await _draw_evidence(visit, error)
    who = visit.identity
    logs.event("export", tenant=who.tenant, actor=who.name, credential=who.id)

    async def stream() -> AsyncIterator[bytes]:
        while (chunk := await visit.run(lambda: next(chunks, None))) is not None:
            yield chunk

    about = export.run or "-to-".join(filter(None, (form.get("from"), form.get("to")))) or "all"
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", f"runlatch-{who.tenant}-{about}")[:100]
    headers = {"content-disposition": f'attachment; filename="{name}.zip"'}
    return StreamingResponse(stream(), media_type="application/zip", headers=headers)


routes = [Route("/evidence", evidence), Route("/evidence/bundle", bundle, methods=["POST"])]
