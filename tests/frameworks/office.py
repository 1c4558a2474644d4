"""A small agent's tools and rules. As a program, it pauses a conversation in each rig, and dies."""

import json
import os
import sys
import time
from pathlib import Path

from runlatch import NotExecuted, current_operation
from tests.frameworks.rigs import RIGS
from tests.support import make_guard

CONFIG = """
approvers: {reviewers: [alice]}
tools:
  pay:
    metadata: {run_fact_numeric_keys: [amount]}
  note: {}
  charge: {retry: idempotent, idempotency_argument: key}
  send: {targets: [to]}
  fetch: {effect: read}
  report: {}
rules:
  - {id: large, when: action.arguments.amount > 100, decision: require_approval, approvers: reviewers}
  - {id: huge, when: action.arguments.amount > 9000, decision: block, reason: That is too much.}
  - id: draft
    gate: tool_result
    when: output.text matches "DRAFT"
    decision: require_approval
    approvers: reviewers
"""
BATCH = [("note", {"text": "paying"}), ("pay", {"amount": 500})]


class Office:
    """Each tool writes what it was given to a file. `failures` are raised by the next tools to run."""

    def __init__(self, folder, config=CONFIG):
        self.folder, self.failures, self.page = folder, [], "Nothing new."
        self.guard, self.log = make_guard(folder, config), Path(folder, "ran.jsonl")
        self.log.touch()

        def pay(amount: int, currency: str = "EUR") -> str:
            """Pays."""
            return self.did("pay", amount, currency)

        def note(text: str) -> str:
            """Takes longer than a pause does."""
            time.sleep(0.05)
            return self.did("note", text)

        def charge(amount: int, key: str = "") -> str:
            """Charges."""
            return self.did("charge", key, current_operation())

        def send(to: str) -> str:
            """Sends."""
            return self.did("send", to)

        def fetch() -> str:
            """Reads a page."""
            self.did("fetch")
            return self.page

        def report() -> dict:
            """Writes a report."""
            self.did("report")
            return {"text": "DRAFT figures"}

        self.tools = [pay, note, charge, send, fetch, report]

    def did(self, *call):
        failure = self.failures.pop(0) if self.failures else None
        if not isinstance(failure, NotExecuted):
            with self.log.open("a") as file:
                print(json.dumps(call), file=file)
        if failure is not None:
            raise failure
        return f"{call[0]} went through"

    @property
    def ran(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def rig(self, kind, **options):
        return kind(self.guard, self.tools, self.folder, **options)


if __name__ == "__main__":
    for kind in RIGS:
        folder = Path(sys.argv[1], kind.__name__)
        folder.mkdir()
        [request] = Office(folder).rig(kind).ask("Pay the invoice.", BATCH).paused
        (folder / "request").write_text(request)
    os._exit(0)
