"""The calls that are between two events. Each is a small file, which holds a digest of its arguments."""

import getpass
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from runlatch.config.settings import Config
from runlatch.core.errors import Denied
from runlatch.core.records import Actor
from runlatch.core.values import content_hash
from runlatch.engine.protocol import RunRef
from runlatch.integrations.hooks.client import FOLDER
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import ApprovalRequired
from runlatch.sdk.run import Run
from runlatch.sdk.sequence import Ticket
from runlatch.store.private import prepare_folder

FAILED = "failed"  # the installed command touches this whenever a hook fails
SCHEDULED_FOR = 31 * 86_400  # seconds


class OpenCall(msgspec.Struct, kw_only=True):
    """It is admitted (`ticket`), put to the user (`request`), or else over."""

    id: str
    run: RunRef
    subagent: str | None
    tool: str
    host_tool: str
    digest: str
    configs: list[str]
    since: float
    ticket: Ticket | None = None  # without its arguments
    request: str | None = None
    rules: list[str] = []  # the hashes of those that the user was shown
    withheld: str | None = None

    @property
    def is_open(self) -> bool:
        return self.ticket is not None or self.request is not None


def enter(guard: Guard, run: RunRef) -> Run:
    return guard.run(agent=run.agent, run_id=run.id, identified_by=run.identified_by)


def host_spelling(name: str) -> str:
    """Hosts put `_` for other characters of an MCP tool's name."""
    return re.sub(r"\W", "_", name, flags=re.ASCII)


class Calls:
    def __init__(self, config: Config) -> None:
        self.folder = config.files[0].parent / FOLDER

    def prepare(self) -> None:
        prepare_folder(self.folder)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def _path(self, run: str, call_id: str) -> Path:
        return self.folder / f"{content_hash(call_id)[:20]}-{content_hash(run)[:20]}.call"

    def keep(self, call: OpenCall) -> None:
        path = self._path(call.run.id, call.id)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(msgspec.json.encode(call))
        draft.replace(path)

    def forget(self, call: OpenCall) -> None:
        self._path(call.run.id, call.id).unlink(missing_ok=True)

    def get(self, run: str, call_id: str) -> OpenCall | None:
        return _read(self._path(run, call_id))

    def all(self, call_id: str | None = None) -> Iterator[OpenCall]:
        prefix = "" if call_id is None else content_hash(call_id)[:20]
        return filter(None, map(_read, sorted(self.folder.glob(f"{prefix}*.call"))))

    def hook_failed_since(self, moment: float) -> bool:
        marker = self.folder / FAILED
        return marker.exists() and marker.stat().st_mtime > moment - 2  # some file systems round

    def _scheduled(self, prompt: Any) -> Path:
        return self.folder / f"{content_hash(str(prompt).strip())[:20]}.prompt"

    def schedule(self, prompt: Any) -> None:
        for path in self.folder.glob("*.prompt"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - SCHEDULED_FOR:
                    path.unlink()
        self._scheduled(prompt).touch()

    def is_scheduled(self, prompt: str) -> bool:
        return self._scheduled(prompt).exists()


def _read(path: Path) -> OpenCall | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=OpenCall)
    except (FileNotFoundError, msgspec.DecodeError):  # a power cut may leave an empty file
        return None


def ticket_of(guard: Guard, call: OpenCall, arguments: dict[str, Any]) -> Ticket:
    """For a call that the host has let run. If the user was asked, that is the only sign of their yes."""
    if call.ticket is not None:
        return msgspec.structs.replace(call.ticket, arguments=arguments)
    run, is_same = enter(guard, call.run), call.digest == content_hash(arguments)
    if call.request is not None and is_same:
        with suppress(Denied):  # it expired meanwhile, or was answered elsewhere
            _approve(guard, call.request)
    try:
        return run.admit(call.tool, arguments)
    except ApprovalRequired as held:
        if not (is_same and {match.hash for match in held.verdict.causes} <= set(call.rules)):
            raise
        _approve(guard, held.request_id)
    return run.admit(call.tool, arguments)


def _approve(guard: Guard, request: str) -> None:
    from runlatch.engine.operator.reviews import Answer

    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = f"user {os.getuid()}"
    comment = "Allowed at the host's own prompt; recorded once the call had begun."
    guard.engine.act(Answer(request=request, approved=True, comment=comment), Actor(name=name))


def take_over(
    guard: Guard, config: Config, meta: dict[str, Any], name: str, arguments: dict[str, Any]
) -> tuple[Run, Ticket] | None:
    """For a proxy: the very call that a hook has judged under this configuration, now its own to settle."""
    if type(call_id := meta.get("claudecode/toolUseId") or meta.get("callId")) is not str:
        return None
    calls, digest = Calls(config), content_hash(arguments)
    for call in sorted(calls.all(call_id), key=lambda call: -call.since):
        if not (call.is_open and call.digest == digest and str(config.files[0].resolve()) in call.configs):
            continue
        if call.tool == name or (
            call.tool == call.host_tool and host_spelling(call.tool).endswith(f"__{host_spelling(name)}")
        ):
            try:
                return enter(guard, call.run), ticket_of(guard, call, arguments)
            finally:
                calls.keep(msgspec.structs.replace(call, ticket=None, request=None))
    return None
