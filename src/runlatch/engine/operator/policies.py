"""The rulebook in force, and how often each rule has matched."""

from runlatch.core.records import Value
from runlatch.core.rulebook import Rulebook
from runlatch.engine.operator.fields import Count
from runlatch.engine.protocol import Query
from runlatch.engine.tenant import Tenant

COUNTED_MATCHES = 40_000


class Hits(Value, kw_only=True):
    """Matches that warned, held or blocked, and those that would have."""

    enforced: int = 0
    shadow: int = 0
    last_at: int = 0


class Policies(Value, kw_only=True):
    rulebook: Rulebook
    hash: str
    hits: dict[str, Hits]  # by rule; built-in and former rules too
    cut_at: int | None  # where the period has too many matches, the time from which they are counted


class ShowPolicies(Query[Policies], kw_only=True, tag="policies"):
    """Counts the newest 40,000 matches of the period. `report` counts them all."""

    since: Count = 0


def show_policies(tenant: Tenant, query: ShowPolicies) -> Policies:
    rows = "FROM signals WHERE tenant = ? AND at >= ?"
    edge = tenant.store.query(
        f"SELECT at {rows} ORDER BY at DESC LIMIT 1 OFFSET ?", (tenant.name, query.since, COUNTED_MATCHES)
    )
    cut_at = edge[0][0] + 1 if edge else None
    counts = tenant.store.query(
        f"SELECT rule, count(*) - sum(shadow), sum(shadow), max(at) {rows} GROUP BY rule",
        (tenant.name, cut_at or query.since),
    )
    hits = {rule: Hits(enforced=enforced, shadow=shadow, last_at=at) for rule, enforced, shadow, at in counts}
    return Policies(rulebook=tenant.program.rulebook, hash=tenant.program.hash, hits=hits, cut_at=cut_at)
