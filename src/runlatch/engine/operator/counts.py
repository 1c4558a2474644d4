"""How much waits for a person. The console asks every few seconds, so each count stops at a cap."""

from runlatch.core.records import Value
from runlatch.engine.protocol import Query
from runlatch.engine.tenant import Tenant

COUNT_CAP = 1000


class Counts(Value, kw_only=True):
    """None is above 1,000."""

    requests: int  # pending
    unsettled: int  # writes of unknown or partial outcome
    incidents: int  # open
    suspensions: int


class ShowCounts(Query[Counts], kw_only=True, tag="counts"):
    pass


_COUNTED = (
    "requests WHERE tenant = ? AND status = 'pending' AND expires_at > ?",
    "operations WHERE tenant = ? AND twin IS NOT NULL AND status IN ('unknown', 'partial')",
    "incidents WHERE tenant = ? AND status = 'open'",
    "suspensions WHERE tenant = ?",
)
_SELECT = "SELECT " + ", ".join(
    f"(SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT {COUNT_CAP}) c)" for rows in _COUNTED
)


def show_counts(tenant: Tenant, _: ShowCounts) -> Counts:
    name = tenant.name
    [row] = tenant.store.query(_SELECT, (name, tenant.store.now(), name, name, name))
    return Counts(**dict(zip(Counts.__struct_fields__, row, strict=True)))
