"""A guard between an AI agent and its tools that remembers the whole run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runlatch.config.templates import build_dangerous_tool_chain_rules as build_dangerous_tool_chain_rules
    from runlatch.core.errors import ConfigError as ConfigError
    from runlatch.core.errors import InputError as InputError
    from runlatch.core.errors import RunlatchError as RunlatchError
    from runlatch.core.errors import Unavailable as Unavailable
    from runlatch.core.ledger import Credential as Credential
    from runlatch.sdk import credentials as credentials
    from runlatch.sdk.guard import Guard as Guard
    from runlatch.sdk.refusals import AlreadyDone as AlreadyDone
    from runlatch.sdk.refusals import ApprovalRequired as ApprovalRequired
    from runlatch.sdk.refusals import Blocked as Blocked
    from runlatch.sdk.refusals import NoRun as NoRun
    from runlatch.sdk.refusals import NotExecuted as NotExecuted
    from runlatch.sdk.refusals import OutcomeUnknown as OutcomeUnknown
    from runlatch.sdk.refusals import Refused as Refused
    from runlatch.sdk.run import Run as Run
    from runlatch.sdk.sequence import Ticket as Ticket
    from runlatch.sdk.sequence import current_operation as current_operation

# Loaded on first use, because a hook starts one process for each call.
_EXPORTS = {
    "Guard": "sdk.guard",
    "Run": "sdk.run",
    "Ticket": "sdk.sequence",
    "current_operation": "sdk.sequence",
    "Refused": "sdk.refusals",
    "Blocked": "sdk.refusals",
    "ApprovalRequired": "sdk.refusals",
    "OutcomeUnknown": "sdk.refusals",
    "AlreadyDone": "sdk.refusals",
    "NotExecuted": "sdk.refusals",
    "NoRun": "sdk.refusals",
    "Credential": "core.ledger",
    "RunlatchError": "core.errors",
    "ConfigError": "core.errors",
    "InputError": "core.errors",
    "Unavailable": "core.errors",
    "build_dangerous_tool_chain_rules": "config.templates",
}

if not TYPE_CHECKING:
    __all__ = [*_EXPORTS, "credentials"]

    def __getattr__(name: str) -> Any:
        if name == "credentials":
            return import_module("runlatch.sdk.credentials")
        if name not in _EXPORTS:
            raise AttributeError(f"module 'runlatch' has no attribute {name!r}")
        return getattr(import_module(f"runlatch.{_EXPORTS[name]}"), name)
