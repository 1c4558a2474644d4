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


def where_runs(tenant: str, conditions: dict[str, Any]) -> tuple[str, list[Any]]:
    """For runs in the order of their keys.

    Unless an agent or an id narrows them, SQLite would sort all that the tenant's index gives. An
    expression in place of the column makes it walk the keys.
    """
    is_narrow = conditions.get("agent = ?") or conditions.get("id = ?")
    return where(tenant, conditions, "" if is_narrow else "'' || ")
