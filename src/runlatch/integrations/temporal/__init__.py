"""The Temporal door: `RunlatchPlugin` goes on a client or worker, and the rest is for workflow code."""

from runlatch.core.errors import missing_extra

try:
    from temporalio import workflow
except ImportError:
    raise missing_extra("temporal", "The Temporal plugin") from None

with workflow.unsafe.imports_passed_through():  # for the sandbox of a worker that lacks the plugin
    from runlatch.integrations.temporal.gates import (
        close_run,
        observe,
        open_run,
        policy_gate,
        prompt,
        step_output,
    )
    from runlatch.integrations.temporal.messages import Refusal, refusal_of
    from runlatch.integrations.temporal.plugin import RunlatchPlugin
    from runlatch.integrations.temporal.workflows import call_options

__all__ = [
    "Refusal",
    "RunlatchPlugin",
    "call_options",
    "close_run",
    "observe",
    "open_run",
    "policy_gate",
    "prompt",
    "refusal_of",
    "step_output",
]
