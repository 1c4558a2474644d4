"""The gates that workflow code calls. Each is an activity: a hold pauses it, and a block fails it."""

from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow

from runlatch.integrations.temporal.messages import GATE, GateKind
from runlatch.integrations.temporal.workflows import current_run, own_activity

T = TypeVar("T")

GATE_TIMEOUT = timedelta(seconds=30)


async def open_run(
    *, prompt: Any = None, principal: str | None = None, agent: str | None = None, run_id: str | None = None
) -> str:
    """Says whose run this is, before its first activity, and returns the run's id.

    The prompt passes the `input` gate, and is trusted.
    """
    run = current_run()
    run.id, run.agent, run.principal = run_id or run.id, agent or run.agent, principal or run.principal
    await _gate("prompt", None, prompt)
    return run.id


async def prompt(text: Any) -> None:
    """A further turn of the user's."""
    await _gate("prompt", None, text)


async def observe(text: Any, *, source: str | None = None) -> None:
    """Untrusted text that reaches the model from outside a guarded activity."""
    await _gate("observe", source, text)


async def step_output(content: T, *, step: str | None = None) -> T:
    """The `step_output` gate. Returns the content if it passes."""
    await _gate("step_output", step, content)
    return content


async def policy_gate(name: str | None = None) -> None:
    """A checkpoint. A hold pauses the whole run, and a block ends it."""
    await _gate("policy_gate", name, None)


async def close_run() -> None:
    """Records the run as completed."""
    await _gate("close", None, None)


async def _gate(kind: GateKind, name: str | None, content: Any) -> None:
    current_run()  # without the plugin, nobody would ever take the activity
    await workflow.execute_activity(
        GATE, args=[kind, name, content], summary=f"{kind} {name or ''}".strip(), **own_activity(GATE_TIMEOUT)
    )
