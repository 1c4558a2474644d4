"""Every operator's message, with its handler. The HTTP API and the remote client are built from this."""

from collections.abc import Callable
from typing import Any, get_args

from runlatch.engine.operator import (
    containment,
    counts,
    evidence,
    explain,
    incidents,
    ledger,
    operations,
    policies,
    report,
    reviews,
    search,
    sweep,
    trail,
)

QUERIES: dict[type, Callable[..., Any]] = {
    trail.ListRuns: trail.list_runs,
    trail.ShowRun: trail.show_run,
    search.SearchRecords: search.search_records,
    explain.ShowTotals: explain.show_totals,
    explain.ShowChain: explain.show_chain,
    counts.ShowCounts: counts.show_counts,
    policies.ShowPolicies: policies.show_policies,
    report.ShowReport: report.show_report,
    reviews.ListRequests: reviews.list_requests,
    reviews.ShowRequest: reviews.show_request,
    containment.ListSuspensions: containment.list_suspensions,
    evidence.ListSigningKeys: evidence.list_signing_keys,
    incidents.ListIncidents: incidents.list_incidents,
    ledger.ListLedger: ledger.list_ledger,
    operations.ListUnsettled: operations.list_unsettled,
}

ACTS: dict[type, Callable[..., Any]] = {
    reviews.Answer: reviews.answer,
    containment.Kill: containment.kill,
    containment.Revive: containment.revive,
    evidence.Seal: evidence.seal,
    evidence.IssueCheckpoint: evidence.issue_checkpoint,
    evidence.RotateSigningKey: evidence.rotate_signing_key,
    incidents.Handle: incidents.handle,
    operations.Reconcile: operations.reconcile,
    sweep.Sweep: sweep.sweep,
}


def reply_type(message: type) -> Any:
    """The `T` of a `Query[T]` or an `Act[T]`."""
    return get_args(message.__orig_bases__[0])[0]  # type: ignore[attr-defined]
