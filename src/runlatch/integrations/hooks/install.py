"""Puts the hooks into a host's settings, and takes them out. Every other byte of the file stays."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from runlatch.config.load import load_config, parse_config
from runlatch.config.settings import Config
from runlatch.core.errors import ConfigError, InputError
from runlatch.core.values import dig
from runlatch.integrations.hooks import client
from runlatch.integrations.hooks.calls import FAILED, Calls
from runlatch.integrations.hooks.hosts import CLAUDE_CODE, CODEX, HOSTS, TIMEOUT
from runlatch.integrations.hooks.settings_file import SettingsFile
from runlatch.sdk.address import is_server

PRESET = Path(__file__).with_name("preset.yaml")

_OURS = "runlatch/integrations/hooks/client.py"
_ALLOWS_UNTRUSTED = re.compile(r" untrusted_calls: allow,|\n +untrusted_calls: allow.*")
_EXCLUDED = "# Runlatch's hooks name this machine's paths.\n/{}\n"


def hosts_in(project: Path) -> list[str]:
    return [CLAUDE_CODE, *([CODEX] if (project / ".codex").is_dir() or shutil.which("codex") else [])]


def command(config: Path, host: str, agent: str | None = None) -> str:
    """Hosts run the tool after any failure but exit status 2, so the shell turns each into that."""
    words = [sys.executable, "-I", "-S", client.__file__, str(config), host, *([agent] if agent else [])]
    marker = shlex.quote(str(config.parent / client.FOLDER / FAILED))
    # Codex obeys the status only with a reason on stderr, which a killed process does not give.
    return f"{shlex.join(words)} || {{ touch {marker} 2>/dev/null; echo The hook failed. >&2; exit 2; }}"


def _extending(base: Path, preset: str, name: str) -> tuple[str, str]:
    """As much of the preset as does not loosen the baseline, and a remark on what is left out."""
    heading, local_targets, rest = preset.split("\n\n", 2)
    heading += f"\n\nextends: {json.dumps(base.name)}\n\n"
    untrusted = f" It trusts localhost only if {base.name} lists that under `trusted_targets`."
    for text, remark in ((f"{heading}{local_targets}\n\n{rest}", ""), (heading + rest, untrusted)):
        with suppress(ConfigError):
            parse_config(text, base.parent, name)
            return text, remark
    strict = f" The `untrusted_calls` of {base.name} covers every command and fetch that reaches the network."
    return heading + _ALLOWS_UNTRUSTED.sub("", rest), untrusted + strict


def _configuration(path: Path) -> tuple[Config, str]:
    """The file to pin. One that declares no built-in tool is extended by a second, with the preset."""
    text, remark = PRESET.read_text(encoding="utf-8"), ""
    if path.exists():
        config = load_config(path)
        if is_server(config.store):
            return (
                config,
                f"Kept {path}. The server's configuration must declare the host's tools: see {PRESET}.",
            )
        if config.rulebook.tools.keys() & {"Bash", "Read", "Edit", "Write", "WebFetch", "apply_patch"}:
            return config, f"Kept {path}."
        base, path = path, path.with_name(f"{path.stem}.hooks.yaml")
        if path.exists():
            return load_config(path), f"Kept {path}."
        text, remark = _extending(base, text, path.name)
    parse_config(text, path.parent, path.name)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None
    return load_config(path), f"Wrote the preset to {path}.{remark}"


def _is_ours(hook: Any) -> bool:
    return _OURS in str(dig(hook, ("command",)))


def _without_ours(file: SettingsFile) -> dict[str, Any]:
    events = file.value.get("hooks", {})
    if type(events) is not dict or any(type(groups) is not list for groups in events.values()):
        raise InputError(f"{file.path}: `hooks` must hold a list for each event.")
    kept = {}
    for event, groups in events.items():
        others = []
        for group in groups:
            hooks = dig(group, ("hooks",))
            if type(hooks) is not list or not any(map(_is_ours, hooks)):
                others.append(group)
            elif theirs := [hook for hook in hooks if not _is_ours(hook)]:
                others.append({**group, "hooks": theirs})
        if others or not groups:
            kept[event] = others
    return kept


def _exclude(project: Path, name: str, excluded: bool) -> None:
    """Has git ignore a settings file in this clone alone."""
    if shutil.which("git") is None:
        return
    ask = ["git", "rev-parse", "--git-path", "info/exclude", "--show-prefix"]
    found = subprocess.run(ask, cwd=project, capture_output=True, text=True)
    if found.returncode == 0:
        where, prefix = found.stdout.split("\n")[:2]
        path, entry = project / where, ("\n" + _EXCLUDED.format(prefix + name)).encode()
        old = path.read_bytes() if path.exists() else b""
        if excluded != (entry in old):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(old + entry if excluded else old.replace(entry, b""))


def _disabling_file(project: Path) -> Path | None:
    """The settings that switch Claude Code's hooks off. The first file that says either way decides."""
    own = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    for path in (
        project / HOSTS[CLAUDE_CODE].settings,
        project / ".claude/settings.json",
        own / "settings.json",
    ):
        with suppress(InputError):
            if (is_disabled := SettingsFile(path).value.get("disableAllHooks")) is not None:
                return path if is_disabled else None
    return None


def install(project: Path, path: Path, hosts: list[str], agent: str | None) -> Iterator[str]:
    """Yields what to tell the user."""
    if sys.platform == "win32":
        raise InputError("The installed hooks need a POSIX system. On Windows, use WSL.")
    files = {name: SettingsFile(project / HOSTS[name].settings) for name in hosts}
    others = {name: _without_ours(file) for name, file in files.items()}
    config, note = _configuration(path.absolute())
    Calls(config).prepare()
    yield note
    for name, file in files.items():
        host, events = HOSTS[name], others[name]
        for event in host.events:
            hook = {"type": "command", "command": command(config.files[0], name, agent)}
            # A session's end can stop nothing, and hosts give it little time.
            hook |= {"timeout": 3} if event == "SessionEnd" else {"timeout": TIMEOUT, **host.options}  # type: ignore[dict-item]
            events[event] = [*events.get(event, []), {"hooks": [hook]}]
        changed = file.save({**file.value, "hooks": events})
        _exclude(project, host.settings, True)
        yield f"{host.title}: the hooks are {'now' if changed else 'already'} in {host.settings}."
        if name == CLAUDE_CODE and (disabling := _disabling_file(project)):
            yield f"  They will NOT run until you take `disableAllHooks` out of {disabling}."
        if name == CODEX:
            yield "  Codex runs them only after you trust this project, and the hooks under /hooks."


def uninstall(project: Path, hosts: list[str]) -> Iterator[str]:
    for host in map(HOSTS.__getitem__, hosts):
        file = SettingsFile(project / host.settings)
        events = _without_ours(file)
        if events == file.value.get("hooks", {}):
            yield f"{host.title}: no hooks of Runlatch's are in {host.settings}."
            continue
        groups = [group for groups in file.value["hooks"].values() for group in groups]
        commands = {hook["command"] for group in groups for hook in group.get("hooks", ()) if _is_ours(hook)}
        file.save(
            {
                key: events if key == "hooks" else value
                for key, value in file.value.items()
                if key != "hooks" or events
            }
        )
        _exclude(project, host.settings, False)
        for words in map(shlex.split, commands):
            for socket in Path(words[4]).parent.glob(f"{client.FOLDER}/*.sock"):
                socket.unlink(missing_ok=True)  # its worker then ends
        yield f"{host.title}: took the hooks out of {host.settings}. The configuration and store are kept."
