"""`observe`: validates a payload and reduces it to declared values and digests, before any lock."""

from contextlib import suppress
from typing import Any
from unicodedata import normalize

from msgspec import Struct

from runlatch.core import projection
from runlatch.core.builtins import built_in
from runlatch.core.errors import suggestion
from runlatch.core.ledger import Credential, vetted
from runlatch.core.program import Plan, Program
from runlatch.core.projection import Invalid
from runlatch.core.provenance import Probe, Prober, mark_prompt, mark_result
from runlatch.core.records import Call, Claims, Match
from runlatch.core.registry import Declared
from runlatch.core.rulebook import Gate
from runlatch.core.values import (
    WAS_BYTES,
    Unreadable,
    canonical,
    content_bytes,
    decoder,
    dig,
    keyed,
    plain,
    reach,
)

MAX_ARGUMENT_BYTES = 16 << 20
MAX_CONTENT_BYTES = 32 << 20
HIDDEN = "digest:"

_read_content = decoder(object).decode
_OPENS_BYTES = f'"{WAS_BYTES}'.encode()


class Observation(Struct, gc=False):
    """What one gate is asked. The engine adds what it reads under the lock: `values` of windows,
    the call's history, and a suspension among the `faults`."""

    gate: Gate
    step: str | None = None
    call: Call | None = None
    ticket: int | None = None
    content: str | None = None  # a digest
    error: bool = False
    faults: tuple[Match, ...] = ()
    values: dict[str, Any] = {}  # by path; raw, so never stored
    shown: dict[str, Any] = {}  # by path; what the record holds in their place
    recorded: dict[str, Match] | None = None  # for a verifier: the matches that rest on digests
    payload: Any = None  # raw: the arguments or the content, to freeze for a reviewer
    verbatim: Any = None  # raw: content that holds bytes, in the form that `native` restores
    marks: bytes = b""
    probe: Probe | None = None
    identity: str | None = None


class Observer:
    """Observes payloads for one program, under one digest key."""

    def __init__(self, program: Program, key: bytes) -> None:
        self._program, self._key = program, key
        self._prepared: dict[str, tuple[Plan, Prober, bool]] = {}
        pers = {series.per for series in program.shared_series}
        self._per_arguments = {per.removeprefix("argument.") for per in pers if per.startswith("argument.")}

    def digest(self, *parts: Any) -> str:
        return keyed(self._key, canonical(parts))

    def call(
        self, name: str, arguments: Any, step: str | None, credential: Credential | None, can_look_up: bool
    ) -> Observation:
        tool = self._program.tools.get(name, self._program.undeclared)
        spec = tool.spec
        call = Call(tool=name, digest="", operation="", effect=spec.effect, key=tool.key)
        seen = Observation("tool_call", step, call)
        if spec.effect == "write":
            call.retry = spec.retry
        if tool is self._program.undeclared:
            reason = (
                f"The tool {name} is not declared.{suggestion(name, self._program.tools, listing=False)} "
                f"To allow it, add `{name}: {{effect: read}}` or `{{effect: write}}` under `tools:`."
            )
            seen.faults = (built_in("undeclared-tool", reason),)
        try:
            seen.payload, call.digest = self._arguments(tool, name, arguments)
            self._project(tool, seen, call, seen.payload)
            if spec.ledger is not None:
                impact = projection.impact_of(tool, spec.ledger, seen.payload)
                evidence = projection.evidence_of(spec.ledger, seen.payload, can_look_up)
                call.claims = Claims(
                    credential=credential and vetted(credential), impact=impact, evidence=evidence
                )
        except Invalid as error:
            call.digest = call.digest or self.digest(name)
            seen.faults += (built_in("invalid-argument", f"In the call to {name}, {error}.", attested=True),)
        return seen

    def _arguments(self, tool: Declared, name: str, given: Any) -> tuple[dict[str, Any], str]:
        try:
            arguments = plain(given)
            if type(arguments) is not dict:
                raise Invalid("the arguments must be given by name")
            if tool.spec.idempotency_argument is not None:
                arguments.pop(tool.spec.idempotency_argument, None)  # ours to fill
            data = canonical((name, arguments))
        except Unreadable as error:
            raise Invalid(f"an argument cannot be read: {error}") from None
        except ValueError:
            raise Invalid("an argument holds text that is not Unicode, or a number too long") from None
        if len(data) > MAX_ARGUMENT_BYTES:
            raise Invalid(f"the arguments are larger than {MAX_ARGUMENT_BYTES >> 20} MiB")
        return arguments, keyed(self._key, data)

    def _project(self, tool: Declared, seen: Observation, call: Call, arguments: dict[str, Any]) -> None:
        spec, program = tool.spec, self._program
        if spec.labels:
            call.labels = projection.labels_of(tool, arguments)
        call.trusted = spec.trusted is True or (bool(spec.trusted) and projection.is_trusted(tool, arguments))
        if tool.numbers:
            call.numbers = projection.numbers_of(tool, arguments)
        if tool.lists:
            call.values = projection.values_of(tool, arguments, program.read_lists)
        if spec.targets or tool.lists or self._per_arguments:
            call.keys = self._keys(tool, arguments)
        if spec.identity:
            parts = [reach(arguments, name) for name in spec.identity]
            if "" in parts or not all(map(projection.is_whole, parts)):
                raise Invalid(f"its identity ({', '.join(spec.identity)}) is not all there")
            seen.identity = self.digest(call.tool, [str(p) if type(p) is int else p for p in parts])
        plan, prober, flows = self._prepared.get(tool.name) or self._prepare(tool)
        if plan.content:
            self._read(plan, seen, tool, call, arguments, None)
        seen.probe = prober.probe(arguments, call.labels, flows)

    def _prepare(self, tool: Declared) -> tuple[Plan, Prober, bool]:
        """A tool's plan, its prober, and whether a rule reads its flows."""
        program = self._program
        plan = program.plan("tool_call", tool.name)
        prober = Prober(self._key, tool.spec, tool.name, program.rulebook.trusted_targets)
        flows = plan.reads_flows or program.plan("tool_result", tool.name).reads_flows
        return self._prepared.setdefault(tool.name, (plan, prober, flows))

    def _keys(self, tool: Declared, arguments: dict[str, Any]) -> dict[str, str]:
        """Targets and lists are digested too, so that a later window `per` one of them can be filled."""
        keys = {}
        for name in (*tool.spec.targets, *tool.lists, *sorted(self._per_arguments)):
            value = arguments.get(name)
            if type(value) is list and len(value) == 1:
                value = value[0]
            if type(value) in (list, dict):
                if f"argument.{name}" in self._program.read_pers and name in tool.arguments:
                    raise Invalid(f"'{name}' must be one value, because a window is kept for each")
            elif value is not None and name not in keys:
                text = "".join(normalize("NFKC", str(value)).casefold().split())
                keys[name] = keyed(self._key, text.encode())[:20]
        return keys

    def _read(
        self, plan: Plan, seen: Observation, tool: Declared, call: Call | None, arguments: Any, content: Any
    ) -> None:
        """Takes from the payload what the plan's rules read."""
        for name, path in plan.content.items():
            declared = False
            if path.source == "content":
                value = dig(content, path.steps)
            elif path.source == "destination":
                value = reach(arguments, tool.spec.targets[0]) if tool.spec.targets else None
            else:
                value = dig(arguments, path.steps)
                field = path.name if len(path.steps) == 1 else ""
                if call is not None and field in call.numbers and tool.numbers[field].path == field:
                    value, declared = (value if tool.numbers[field].where else call.numbers[field]), True
                elif call is not None:
                    declared = value in call.values.get(field, ())
            seen.values[name] = value
            seen.shown[name] = value if declared or value is None else HIDDEN + self.digest(value)

    def content(self, gate: Gate, content: Any, step: str | None) -> Observation:
        """A prompt, a step's output, or the nothing that a checkpoint has."""
        seen = Observation(gate, step)
        if gate != "policy_gate":
            try:
                seen.payload = plain(self._decoded(content, seen))
                seen.content = self.digest(seen.payload)
                self._read(self._program.plan(gate), seen, self._program.undeclared, None, None, seen.payload)
                if gate == "input" and content is not None:
                    given = content if type(content) is str and not seen.verbatim else seen.payload
                    text = given if type(given) is str else canonical(given).decode()
                    seen.marks = mark_prompt(self._key, text.encode(errors="replace").decode())
            except (Unreadable, RecursionError) as error:
                seen.faults = (_unreadable(error),)
        return seen

    def result(self, name: str, result: Any) -> Observation:
        """A tool's result. The engine adds the call, and then `read_result` takes what rules read."""
        tool = self._program.tools.get(name, self._program.undeclared)
        seen = Observation("tool_result")
        try:
            if result is not None:
                seen.payload = self._decoded(result, seen)
                seen.marks = mark_result(self._key, tool.spec, seen.payload)
            if (plan := self._program.plan("tool_result", name)).sections:
                with suppress(*(() if plan.enforced else (Unreadable,))):
                    seen.payload = plain(seen.payload)
                seen.content = self.digest(seen.payload)
        except (Unreadable, RecursionError) as error:
            seen.faults = (_unreadable(error),)
        return seen

    def read_result(self, seen: Observation, call: Call, given: Any) -> None:
        tool = self._program.tools.get(call.tool, self._program.undeclared)
        plan, arguments = self._program.plan("tool_result", call.tool), None
        if plan.reads_arguments:
            try:
                arguments, digest = self._arguments(tool, call.tool, given)
                if digest != call.digest:
                    raise Invalid("the arguments that came with the result are not those that were admitted")
            except Invalid as error:
                if plan.needs_arguments:
                    reason = f"In the call to {call.tool}, {error}."
                    seen.faults += (built_in("invalid-argument", reason, attested=True),)
                    return
        self._read(plan, seen, tool, call, arguments, seen.payload)

    def text(self, text: Any) -> bytes:
        return mark_result(self._key, None, self._decoded(text))

    @staticmethod
    def _decoded(content: Any, seen: Observation | None = None) -> Any:
        try:
            data = content_bytes(content)
            if len(data) > MAX_CONTENT_BYTES:
                raise Unreadable(f"it is larger than {MAX_CONTENT_BYTES >> 20} MiB")
            if not data.isascii() and _OPENS_BYTES in data:
                if seen is not None:
                    seen.verbatim = _read_content(data)
                data = data.replace(_OPENS_BYTES, b'"')
            return _read_content(data)
        except ValueError:
            raise Unreadable("it holds a number that is too long") from None


def _unreadable(error: Exception) -> Match:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    return built_in("invalid-content", f"The content cannot be checked: {cause}.", attested=True)
