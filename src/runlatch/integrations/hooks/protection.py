"""Keeps the agent from its own guard: the commands that answer for a person, and the guard's files.

This knows the ordinary ways. The agent runs as the same user, so a program that it writes can do more.
"""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

import runlatch
from runlatch.config.settings import Config
from runlatch.core.shell import Words, is_shell, simple_commands
from runlatch.core.values import Unreadable, texts
from runlatch.integrations.hooks.git import Git
from runlatch.integrations.hooks.hosts import SHELLS

MAX_PATH = 4096
MAX_STEPS = 100_000

_HOST_FILES = re.compile(
    r"(?:/\.claude/settings[^/]*\.json|/\.codex/(?:hooks\.json|config\.toml)"
    r"|/managed-settings\.json|/\.runlatch(?:/.*)?)\Z"
).search
_IN_PROJECT = (".claude/settings.json", ".claude/settings.local.json", ".codex/hooks.json", ".runlatch")
_PATH_ARGUMENT = re.compile(r"(?i).*paths?|file(?:_?name)?|source|destination|out_dir").fullmatch
_PATCHED = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_PATH_IN_TEXT = re.compile(r"[\w.~$/@+-]+")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)")
_BREAKS_CHAIN = re.compile(r"[;|\n]|(?<![&>])&(?![&>])").search  # anything between commands but `&&`
_EXCLUSION = re.compile(r"--(?:exclude|ignore)(?:-dir|-pattern)?").fullmatch
_HERE = re.compile(r"^(?:\$\{?(?:PWD|CLAUDE_PROJECT_DIR)\}?|\$\(\))/")

_READING = re.compile(
    r"(?:cat|bat|head|tail|less|more|[ef]?grep|rg|ls|tree|du|wc|stat|file|jq|diff|cmp|nl|test|\[\[?|echo|printf"
    r"|cd|pushd|realpath|readlink|dirname|basename|\w+sum|yamllint|runlatch|gh|for|xargs|sudo|time|timeout"
    r"|git(?: -[cC] \S+| --no-pager)* (?:add|commit|diff|log|show|status|blame|grep|ls-files|check-ignore"
    r"|clean|stash)"
    r"|(?:uv|poetry) run|python[\d.]* -m json\.tool \S+$"
    r"|(?:sed|yq|awk)(?!.* (?:-[a-zA-Z]*i|--in-?place))|find(?!.* -delete))(?: |$)",
    re.DOTALL,
).match
_REMOVING = re.compile(r"(?:rm|rmdir|mv|trash|shred|Remove-Item|git (?:rm|mv)) ").match
_CHANGING = re.compile(r"(?:rm|mv|trash|shred|sed|perl|truncate|tee|chmod|chown|find) ").match
_OPERATING = re.compile(
    r"runlatch(?: -c \S+| --config[ =]\S+)* (?:approve|reject|revive|reconcile|token|serve|hook|store|init"
    r"|mcp unwrap|incidents (?!-|list)[a-z]+)\b(?!.*--help$)"
    r"|(?:uv |python[\d.]* -m )?(?:pip[\d.x]*|uv|tool|poetry) (?:uninstall|remove) (?:.* )?runlatch\b"
    r"|python[\d.]* .*\b(?:(?:import|from|-m) runlatch\.(?:cli|engine|store|integrations\.hooks))",
    re.DOTALL,
).match


class Protection:
    def __init__(self, config: Config) -> None:
        project = config.files[0].parent
        files = [*config.files, *(project / name for name in _IN_PROJECT), Path(runlatch.__file__).parent]
        if Path(config.store).is_absolute():
            files += [Path(config.store + suffix) for suffix in ("", "-wal", "-shm")]
        files += [config.key_file] if config.key_file else []
        self._files = [os.path.realpath(file) for file in files]
        self._paths = {file.casefold() for file in self._files}  # some file systems ignore case
        self._folders = tuple(path + "/" for path in self._paths)

    def objection(self, tool: str, arguments: dict[str, Any], cwd: str) -> str | None:
        """Why a write must not run, if it must not."""
        try:
            if tool in SHELLS:
                subject = self._in_commands("\n".join(texts(arguments.get("command"))), cwd)
            else:
                subject = self._in_arguments(tool, arguments, cwd)
        except Unreadable as error:
            return f"This call cannot be checked: {error}."
        return (
            subject and f"{subject} would change the guard or answer for a person. Only the user may do that."
        )

    def _in_arguments(self, tool: str, arguments: dict[str, Any], cwd: str) -> str | None:
        names = [name for key in arguments if _PATH_ARGUMENT(key) for name in texts(arguments[key])]
        if tool == "apply_patch":
            names += _PATCHED.findall("\n".join(texts(arguments)))
        resolve = _Resolver()
        found = (name for name in names if self._is_guarded(resolve(name.strip(), cwd).casefold()))
        return next((f"Writing to {name}" for name in found), None)

    def _is_guarded(self, path: str) -> bool:
        return bool(_HOST_FILES(path)) or f"{path}/".startswith(self._folders)

    def _in_commands(self, line: str, cwd: str) -> str | None:
        moved_to, resolve, git = cwd, _Resolver(), Git()
        commands = simple_commands(line)
        has_subshell = "(" in line or "`" in line or any(is_shell(words[0]) for words in commands)
        is_chain = not has_subshell and not _BREAKS_CHAIN(line)  # nothing runs after a `cd` that fails
        for words in commands:
            text = " ".join(re.sub(r"\s", "_", word) if words[0] == "runlatch" else word for word in words)
            if _OPERATING(text):
                return f"`{text[:80]}`"
            if words[0] in ("cd", "pushd", "popd"):
                moved_to = resolve(next((word for word in words[1:] if word[:1] != "-"), ""), moved_to) or cwd
            is_changing = bool(_CHANGING(text))
            removed = words[1 : -1 if "mv" in words[:2] else None] if _REMOVING(text) else ()
            is_moved = not has_subshell and os.access(moved_to, os.X_OK)
            globs_from = {moved_to} if is_moved or (is_chain and "$" not in moved_to) else {cwd, moved_to}
            for folder in {cwd, moved_to}:  # a `cd` may fail, or end with its subshell
                for name in dict.fromkeys(_written(words, text)):
                    path = resolve(name, folder).casefold()
                    if self._is_guarded(path) or (
                        is_changing and folder in globs_from and self._is_globbed(path)
                    ):
                        return f"Writing to {name}"
                for name in removed:
                    path = resolve(name, folder).casefold()
                    if path and (path.endswith(("/.claude", "/.codex")) or self._holds_guarded(path)):
                        return f"Removing {name}"
                if words[0] != "git" or (is_moved and folder != moved_to):
                    continue
                for undone in git.undone_by(words, folder):
                    if self._is_or_holds_guarded(os.path.realpath(undone)):
                        return f"`{text[:80]}` reaches {undone.name}, and so"
        return None

    def _is_or_holds_guarded(self, path: str) -> bool:
        inside = (file for file in self._files if file.startswith(path + "/"))
        return self._is_guarded(path.casefold()) or any(map(os.path.exists, inside))

    def _holds_guarded(self, folder: str) -> bool:
        return any(path.startswith(folder + "/") for path in self._paths)

    def _is_globbed(self, pattern: str) -> bool:
        parts = pattern.split("/")
        return any(mark in pattern for mark in "*?[") and any(
            len(parts) <= len(guarded) and all(map(_fits, guarded, parts))
            for guarded in (path.split("/") for path in self._paths)
        )


def _fits(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) and (name[:1] != "." or pattern[:1] == ".")


def _written(words: Words, text: str) -> Iterator[str]:
    """The names that a command may write to."""
    yield from (name for before, name in pairwise(words) if before.strip("&|") in (">", ">>"))
    if words[0] == "cp":
        names = [word for word in words[1:] if word[:1] != "-"]
        yield from names[-1:] + [f"{names[-1]}/{name.rpartition('/')[2]}" for name in names[:-1]]
    elif not _READING(text):
        names = [
            word
            for before, word in pairwise(words)
            if not (_EXCLUSION(before) or _EXCLUSION(word.partition("=")[0]))
        ]
        yield from names
        yield from _PATH_IN_TEXT.findall(" ".join(names) or text.partition(" ")[0])


class _Resolver:
    """Follows links. Each step of a path asks the disk, so one call has a limit on them."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], str] = {}
        self._steps = 0

    def __call__(self, name: str, folder: str) -> str:
        if not name or len(name) > MAX_PATH or "\0" in name:
            return ""
        if (name, folder) not in self._known:
            path = Path(folder, _HERE.sub("", _HOME.sub(lambda _: str(Path.home()), name)))
            self._steps += len(path.parts)
            if self._steps > MAX_STEPS:
                raise Unreadable(f"the paths that it may name have more than {MAX_STEPS:,} parts")
            self._known[name, folder] = os.path.realpath(path)
        return self._known[name, folder]
