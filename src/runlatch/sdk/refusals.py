"""Refusals as exceptions. Each has two readers: `for_agent` says what the agent can do next, and
the exception's text adds the rule, the numbers and the command for a person."""

import shlex
from pathlib import Path
from typing import Any

from runlatch.core.errors import RunlatchError, Unavailable
from runlatch.core.text import describe_facts
from runlatch.core.values import native
from runlatch.engine.gates import refusal
from runlatch.engine.protocol import Verdict


class NotExecuted(Exception):
    """Raise this from a tool that is sure that it had no effect. The call then counts nowhere."""


class NoRun(RunlatchError):
    """A guarded tool was called outside a run, and so it did not run."""


class Refused(RunlatchError):
    """The guard did not let a call or an output through. `withheld` means that the tool had run."""

    def __init__(self, verdict: Verdict, withheld: bool = False) -> None:
        super().__init__(verdict, withheld)
        self.verdict, self.withheld = verdict, withheld
        self.reason, self.reason_codes = verdict.reason, verdict.reason_codes

    def _advice(self) -> str:
        raise NotImplementedError

    def _command(self) -> str:
        return ""

    @property
    def for_agent(self) -> str:
        """What to hand the model in place of the result."""
        ran = "The call ran, and its output is withheld. " if self.withheld else ""
        return f"{ran}{self.reason} {self._advice()}"

    def __str__(self) -> str:
        lines = [self.for_agent]
        for match in self.verdict.causes:
            facts = describe_facts({path: self.verdict.evaluated.get(path) for path in match.fields})
            lines.append(f"  rule {match.rule}{f': {facts}' if facts else ''}")
        return "\n".join([*lines, *([f"  {command}"] if (command := self._command()) else [])])


class Blocked(Refused):
    def _advice(self) -> str:
        codes = set(self.reason_codes)
        if self.verdict.ends or codes & {"run_ended", "suspended"}:
            return "Stop, and tell the user why."
        if "invalid_argument" in codes:
            return "Correct the call and make it again."
        return "Do not repeat it or work around it. Go on without it, or tell the user."


class StoreFailed(Blocked, Unavailable):
    """The guard could not decide, and so it blocked."""

    def _advice(self) -> str:
        return "Do not repeat the call; tell the user." if self.withheld else "Nothing ran. Try again later."


class ApprovalRequired(Refused):
    @property
    def request_id(self) -> str:
        return self.verdict.request or ""

    def _advice(self) -> str:
        return (
            f"Request {self.request_id} is pending: once a reviewer approves it, repeat this step unchanged."
        )

    def _command(self) -> str:
        return f"answer with: runlatch approve {self.request_id} --as NAME"


class OutcomeUnknown(Refused):
    @property
    def operation_id(self) -> str:
        return self.verdict.operation or ""

    def _advice(self) -> str:
        return "Do not try another way: it could happen twice. Make the same call later, or tell the user."

    def _command(self) -> str:
        return f"settle it with: runlatch reconcile {self.operation_id} --effect present|absent|partial"


class AlreadyDone(Refused):
    @property
    def operation_id(self) -> str:
        return self.verdict.operation or ""

    @property
    def receipt(self) -> dict[str, Any]:
        return dict(native(self.verdict.receipt))

    def _advice(self) -> str:
        receipt = f" Its receipt: {describe_facts(self.receipt)}." if self.receipt else ""
        return f"Treat it as a success, and do not repeat it.{receipt}"


def refused(verdict: Verdict, withheld: bool = False) -> Refused:
    """The exception for a verdict that did not pass."""
    if verdict.decision == "require_approval":
        return ApprovalRequired(verdict, withheld)
    first = verdict.causes[0].reason_codes
    kind = (
        AlreadyDone if "already_done" in first else OutcomeUnknown if "outcome_unknown" in first else Blocked
    )
    return kind(verdict, withheld)


def for_person(error: RunlatchError, config: Path | None) -> str:
    """Their terminal may be in any folder, so a command names the configuration."""
    option = "" if config is None else f"-c {shlex.quote(str(config))} "
    return str(error).replace("with: runlatch ", f"with: runlatch {option}")


def store_failed(error: Unavailable, withheld: bool = False) -> StoreFailed:
    return StoreFailed(refusal("store_unavailable", str(error)), withheld)
