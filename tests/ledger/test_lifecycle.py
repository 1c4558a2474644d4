"""The life cycle, through the real engine, against a model of the destination."""

import tempfile
from collections import Counter
from typing import get_args

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from runlatch import AlreadyDone, NotExecuted, OutcomeUnknown
from runlatch.core.lifecycle import HAPPENED, STANDING, TRANSITIONS, Event, Status
from tests.ledger.rows import entries, reconcile
from tests.support import Clock, make_guard

CONFIG = """
store: ":memory:"
tools:
  plain: {deadline: 1m}
  look_up: {deadline: 1m}
  named: {identity: [invoice], deadline: 1m}
  keyed: {retry: idempotent, idempotent_for: 3m, deadline: 1m}
  both: {identity: [invoice], retry: idempotent, idempotent_for: 3m, deadline: 1m}
"""
TOOLS = st.sampled_from(["plain", "look_up", "named", "keyed", "both"])
REPORTS = st.sampled_from(["lost", None, "true"])
KEYS_KEPT_FOR = 240_000  # `idempotent_for` and one deadline


def test_the_table_is_whole_and_nothing_that_happened_is_undone():
    assert set(TRANSITIONS) == set(get_args(Event))
    assert set(STANDING) == set(get_args(Status))
    for moves in TRANSITIONS.values():
        assert all(after in HAPPENED for before, after in moves.items() if before in HAPPENED)


class Flight:
    def __init__(self, run, ticket, deadline):
        self.run, self.ticket, self.deadline = run, ticket, deadline
        self.landed = self.reported = False


class OneInvoice(RuleBasedStateMachine):
    """An agent tries one payment until it hears of a success. Tries overlap, land late and die."""

    def __init__(self):
        super().__init__()
        self.folder, self.clock = tempfile.TemporaryDirectory(), Clock()
        self.guard = make_guard(self.folder.name, CONFIG, self.clock)
        for tool in ("look_up", "named", "both"):
            self.guard.register(tool, lookup=lambda _, operation: self.truth(operation))
        self.flights, self.paid_at, self.payments, self.heard, self.tries = [], {}, Counter(), False, 0

    def teardown(self):
        self.guard.close()
        self.folder.cleanup()

    @initialize(tool=TOOLS)
    def choose(self, tool):
        self.tool = tool

    def truth(self, operation):
        return "present" if operation in self.paid_at else "absent"

    @precondition(lambda self: not self.heard or self.tool in ("named", "both"))
    @rule(own_id=st.booleans(), land=st.booleans(), report=REPORTS)
    def attempt(self, own_id, land, report):
        self.tries += 1
        run = self.guard.run()
        try:
            ticket = run.admit(self.tool, {"invoice": 1}, operation_id=f"id-{self.tries}" if own_id else None)
        except AlreadyDone:
            assert self.paid_at
        except OutcomeUnknown as refusal:
            assert refusal.operation_id in [
                each.operation for each in entries(self.guard, outcome="unsettled")
            ]
        else:
            assert set(self.paid_at) <= ({ticket.operation} if self.tool in ("keyed", "both") else set())
            self.flights.append(Flight(run, ticket, self.clock.now + 60_000))
            self.go_on(0, land, report)

    @precondition(lambda self: self.flights)
    @rule(pick=st.integers(0, 3), land=st.booleans(), report=REPORTS)
    def go_on(self, pick, land, report):
        flight = self.flights[-1 - pick % len(self.flights)]
        operation = flight.ticket.operation
        if land and not flight.landed and self.clock.now < flight.deadline:
            flight.landed = True
            first = self.paid_at.get(operation)
            if first is None or self.tool not in ("keyed", "both") or self.clock.now > first + KEYS_KEPT_FOR:
                self.paid_at[operation] = self.clock.now
                self.payments[operation] += 1
        if report is None or flight.reported:
            return
        flight.reported = True
        if report == "lost":
            flight.run.settle(flight.ticket, error=TimeoutError())
        elif flight.landed:
            flight.run.settle(flight.ticket, "paid")
            self.heard = True
        else:
            flight.deadline = 0
            flight.run.settle(flight.ticket, error=NotExecuted())

    @rule(seconds=st.sampled_from([1, 59, 60, 170]))
    def wait(self, seconds):
        self.clock.advance(seconds)

    @precondition(lambda self: all(flight.deadline <= self.clock.now for flight in self.flights))
    @rule()
    def a_person_looks(self):
        for entry in entries(self.guard, outcome="unsettled"):
            reconcile(self.guard, entry.operation, self.truth(entry.operation))
        assert entries(self.guard, outcome="unsettled") == []

    @invariant()
    def it_is_paid_at_most_once(self):
        assert self.payments.total() <= 1

    @invariant()
    def the_ledger_is_right_or_says_that_it_does_not_know(self):
        listed = entries(self.guard)
        for entry in listed:
            if entry.outcome in HAPPENED:
                assert entry.operation in self.paid_at
        for operation in self.paid_at:
            rows = [entry for entry in listed if entry.operation == operation]
            assert any(entry.unsettled or entry.outcome in HAPPENED for entry in rows)


OneInvoice.TestCase.settings = settings(max_examples=80, stateful_step_count=25)
TestOneInvoice = OneInvoice.TestCase
