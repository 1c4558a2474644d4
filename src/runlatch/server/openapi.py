"""The API's description, made from the messages themselves."""

from functools import cache
from importlib.metadata import version
from inspect import cleandoc
from typing import Any

import msgspec

from runlatch.sdk.wire import Failure
from runlatch.server.api import ENDPOINTS

_FAILURES = {
    400: "The message is malformed.",
    401: "The token is absent, unknown, expired or revoked.",
    403: "The token's role or agent may not do this.",
    404: "The tenant has no such run, request, operation or incident.",
    409: "It is too late, or it is for another reviewer.",
    413: "The body is too large.",
    429: "Too many requests. Send the same body again.",
    503: "The store failed. Send the same body again, and do not run the tool meanwhile.",
}


def _as_sent(schema: Any) -> Any:
    """msgspec describes its defaults: decimals as text, and patterns as Python reads them."""
    if isinstance(schema, list):
        return [_as_sent(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: _as_sent(item) for key, item in schema.items()}
    if schema.get("format") == "decimal":
        return {"type": "number"}
    if isinstance(schema.get("pattern"), str):
        schema["pattern"] = schema["pattern"].replace(r"\Z", "$")
    return schema


def _json(schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


@cache
def document() -> bytes:
    types = [Failure, *(kind for each in ENDPOINTS.values() for kind in (each.message, each.reply))]
    (failure, *schemas), components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    paths = {}
    for (path, endpoint), request, reply in zip(ENDPOINTS.items(), schemas[::2], schemas[1::2], strict=True):
        if tag := endpoint.message.__struct_config__.tag_field:  # the path says it already
            components[request["$ref"].rpartition("/")[2]]["required"].remove(tag)
        about = endpoint.message.__doc__ or (
            endpoint.roles == ("agent",) and endpoint.message.__base__.__doc__
        )
        responses = {str(status): {"$ref": f"#/components/responses/{status}"} for status in _FAILURES}
        content = {"application/zip": {}} if endpoint.reply is bytes else _json(reply)
        operation = {
            "operationId": endpoint.message.__name__,
            "tags": ["agents" if endpoint.roles == ("agent",) else "operators"],
            "description": f"{cleandoc(about or '')}\n\nRoles: {', '.join(endpoint.roles)}.".strip(),
            "requestBody": {"content": _json(request)},
            "responses": {"200": {"description": "The reply.", "content": content}, **responses},
        }
        paths[path] = {"post": operation}
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "Runlatch", "version": version("runlatch")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": {
                str(s): {"description": d, "content": _json(failure)} for s, d in _FAILURES.items()
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
    return msgspec.json.encode(_as_sent(whole))
