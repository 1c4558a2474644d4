"""Puts the proxy before the servers in a client's settings. Each entry says how to undo that."""

import json
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

from runlatch.config.documents import read_document
from runlatch.config.settings import Config
from runlatch.core.errors import InputError, suggestion
from runlatch.core.values import dig
from runlatch.engine.gates import check_name
from runlatch.integrations.mcp import jsonc
from runlatch.integrations.mcp.headers import HEADER_VARIABLE
from runlatch.integrations.user_files import read_file, replace_file
from runlatch.sdk.address import is_loopback, is_server

Entry = dict[str, Any]

_SECTIONS = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",), ("context_servers",))
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_PLAIN_HTTP = re.compile(r"(?i)http://([^/?#]*@)?(\[[^]]*\]|[^/?#:]*)").match  # its user, and its host
_OPTIONS = ("--config", "--agent", "--name", "--was", "--header", "--upstream")
_SIGN_IN = ("auth", "token", "header", "env", "args")
_ALWAYS_PASSED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")


class _Left(Exception):
    """An entry stays as it is, for this reason."""


def is_wrapped(entry: Entry) -> bool:
    arguments = entry.get("args")
    is_ours = PureWindowsPath(str(entry.get("command"))).stem == "runlatch"
    return is_ours and type(arguments) is list and "proxy" in arguments[:3]


def _wrapped(entry: Entry, program: str, options: list[str]) -> Entry:
    """`--was` keeps what the new entry cannot show of the old one."""
    command, arguments = entry.get("command"), entry.get("args", [])
    if command is None:
        return _bridged(entry, program, options)
    if type(command) is not str or not command or type(arguments) is not list:
        raise _Left("NOT guarded: `command` must be text, and `args` a list")
    if " " in command and not arguments and not shutil.which(command):
        raise _Left("NOT guarded: move its arguments from `command` to `args` first")
    was = ["--was", "args"] if entry.get("args") == [] else []
    return _with(entry, {"command": program, "args": [*options, *was, "--", command, *arguments]})


def _with(entry: Entry, changes: Entry) -> Entry:
    """`args`, if new, goes after `command`."""
    result = {}
    for key, value in entry.items():
        result[key] = changes.get(key, value)
        if key == "command" and "args" not in entry:
            result["args"] = changes["args"]
    return result


def _bridged(entry: Entry, program: str, options: list[str]) -> Entry:
    url_key = next((key for key in _URL_KEYS if type(entry.get(key)) is str), None)
    if url_key is None:
        raise _Left("NOT guarded: it has no command or URL")
    kind, headers = entry.get("type", ""), entry.get("headers", {})
    if "http" not in str(kind).lower() and (kind or entry[url_key].rstrip("/").endswith("/sse")):
        raise _Left("NOT guarded: the proxy speaks stdio and Streamable HTTP only")
    others = [key for key in entry if key != "headers" and any(word in key.lower() for word in _SIGN_IN)]
    if others or type(headers) is not dict:
        raise _Left(f"NOT guarded: the proxy cannot take over its `{[*others, 'headers'][0]}`")
    if (
        (plain := _PLAIN_HTTP(entry[url_key]))
        and (headers or plain[1])
        and not is_loopback(plain[2].strip("[]").lower())
    ):
        raise _Left("NOT guarded: the proxy sends credentials over https:// only")
    named = [word for name in headers for word in ("--header", name)]
    arguments = [*options, "--was", f"{url_key},{kind}", *named, "--upstream", entry[url_key]]
    changes: dict[str, Entry] = {
        url_key: {"command": program, "args": arguments},
        "type": {"type": "stdio"},
        "headers": {"env": {HEADER_VARIABLE + name: value for name, value in headers.items()}},
    }
    return {new: value for key in entry for new, value in changes.get(key, {key: entry[key]}).items()}


def _unwrapped(entry: Entry) -> Entry:
    if not is_wrapped(entry):
        raise _Left("was not guarded")
    words = iter(entry["args"])
    own = takewhile(lambda word: word != "--", words)
    given = {word: next(words, "") for word in own if word in _OPTIONS}  # a value may be "--" too
    if command := list(words):
        result = _with(entry, {"command": command[0], "args": command[1:]})
        return {key: value for key, value in result.items() if key != "args" or value or "--was" in given}
    environment = entry.get("env", {})
    if "--was" not in given or "--upstream" not in given or not _are_headers(environment):
        raise _Left("still guarded: it was set up or changed by hand, so undo it by hand")
    url_key, _, kind = str(given["--was"]).partition(",")
    changes: dict[str, Entry] = {
        "command": {url_key: given["--upstream"]},
        "args": {},
        "type": {"type": kind} if kind else {},
        "env": {
            "headers": {name.removeprefix(HEADER_VARIABLE): value for name, value in environment.items()}
        },
    }
    return {new: value for key in entry for new, value in changes.get(key, {key: entry[key]}).items()}


def _are_headers(environment: Any) -> bool:
    return type(environment) is dict and all(name.startswith(HEADER_VARIABLE) for name in environment)


def _sections(settings: Any) -> Iterator[dict[str, Any]]:
    projects = dig(settings, ("projects",))
    for scope in (settings, *(projects.values() if type(projects) is dict else ())):
        yield from (section for path in _SECTIONS if type(section := dig(scope, path)) is dict)


def _changed(text: str, root: jsonc.Node | None, settings: Any) -> str | None:
    """None unless the new text reads back as these settings."""
    try:
        if root is None:
            from runlatch.integrations.mcp import toml  # tomlkit is slow to load

            read_back = tomllib.loads(text := toml.changed(text, settings))
        else:
            read_back = jsonc.parse(text := jsonc.changed(text, root, settings)).value
    except (ValueError, LookupError):
        return None
    return text if read_back == settings else None


def _rewrite(
    file: Path, only: Collection[str], change: Callable[[str, Entry], tuple[Entry, str]]
) -> list[str]:
    def parse(saved: str) -> tuple[str, str, jsonc.Node | None, Any]:
        mark, text = "\ufeff" * saved.startswith("\ufeff"), saved.removeprefix("\ufeff")
        root = None if file.suffix.lower() == ".toml" else jsonc.parse(text)
        return mark, text, root, tomllib.loads(text) if root is None else deepcopy(root.value)

    mark, text, root, settings = read_file(file, parse)
    entries = [(s, name) for s in _sections(settings) for name in s if type(s[name]) is dict]
    if not entries:
        raise InputError(f"{file}: it lists no MCP server under `mcpServers`, `servers` or `mcp_servers`.")
    names = [name for _, name in entries]
    for name in sorted(set(only) - set(names)):
        raise InputError(f"{file}: it has no server {name}.{suggestion(name, names)}")
    lines, is_changed = [], False
    for section, name in entries:
        if not only or name in only:
            try:
                section[name], outcome = change(name, section[name])
                is_changed = True
            except _Left as reason:
                outcome = str(reason)
            lines.append(f"{name}: {outcome}")
    if not is_changed:
        return [*lines, f"{file} is unchanged."]
    if (changed := _changed(text, root, settings)) is None:
        raise InputError(f"{file}: its layout cannot be kept, so it is unchanged. Edit it by hand.")
    replace_file(file, (mark + changed).encode())
    return [*lines, f"Wrote {file}. Restart the client."]


def variables_of(config: Config) -> list[str]:
    """Those that the configuration took from this environment, and that a client may not pass on."""
    names = {name for file in config.files for name in read_document(file, os.environ).expanded}
    if is_server(config.store) and config.token == os.environ.get("RUNLATCH_TOKEN", ""):
        names.add("RUNLATCH_TOKEN")
    return sorted(names.difference(_ALWAYS_PASSED))


def _unmet(file: Path, entry: Entry, variables: Collection[str]) -> str:
    """They are only named: a value must not enter the file, and the server would get it too."""
    given = [each for key in ("env", "env_vars") if isinstance(each := entry.get(key), dict | list)]
    if not (names := [name for name in variables if not any(name in each for each in given)]):
        return ""
    if file.suffix.lower() == ".toml":
        advice = f"add env_vars = {json.dumps(names)}"
    elif file.name == "claude_desktop_config.json":  # it expands nothing
        advice = 'set each under "env"'
    else:
        scope = "" if file.name in (".mcp.json", ".claude.json") else "env:"
        advice = 'add "env": ' + json.dumps({name: f"${{{scope}{name}}}" for name in names})
    return f"NOT ready: the proxy needs {', '.join(names)} from the client. In this entry, {advice}"


def wrap_file(
    file: Path, config: Path, agent: str | None, only: Collection[str] = (), variables: Collection[str] = ()
) -> list[str]:
    """Returns what to tell the user. Clients start servers from any folder, so the paths are absolute."""
    if agent is not None:
        check_name("--agent", agent)
    program = str(Path(shutil.which(sys.argv[0]) or sys.argv[0]).absolute())
    options = ["proxy", "--config", str(config.absolute()), *(["--agent", agent] if agent else [])]

    def change(name: str, entry: Entry) -> tuple[Entry, str]:
        unmet = _unmet(file, entry, variables)
        if is_wrapped(entry):
            if options[2] not in entry["args"]:
                raise _Left(f"already guarded, but not with {config}. To change that, unwrap it first")
            raise _Left(unmet or "already guarded")
        outcome = unmet or "guarded"
        if "command" not in entry and not entry.get("headers"):
            outcome += ". If it needs a browser sign-in, give it a --header or unwrap it"
        return _wrapped(entry, program, [*options, "--name", name]), outcome

    return _rewrite(file, only, change)


def unwrap_file(file: Path, only: Collection[str] = ()) -> list[str]:
    return _rewrite(file, only, lambda _, entry: (_unwrapped(entry), "no longer guarded"))
