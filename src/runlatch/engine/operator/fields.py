"""Field types and filters that operators' messages share."""

from typing import Annotated, Any

from msgspec import Meta

Limit = Annotated[int, Meta(ge=1, le=1000)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Comment = Annotated[str, Meta(max_length=2000, pattern=r"^[^\x00]*\Z")]


def where(tenant: str, conditions: dict[str, Any], table: str = "") -> tuple[str, list[Any]]:
    """A WHERE clause for one tenant, from the conditions whose value is not None."""
    given = {sql: value for sql, value in conditions.items() if value is not None}
    return " AND ".join([f"WHERE {table}tenant = ?", *given]), [tenant, *given.values()]
