"""The files that a git command would remove or revert without naming them. Git itself is asked."""

import os
import re
import subprocess
import time
from itertools import takewhile
from pathlib import Path

from runlatch.core.shell import Words
from runlatch.core.values import Unreadable

PATIENCE = 10  # seconds, for all the commands of a line

_ASK = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false")
_REDIRECT = re.compile(r"<+|&?>>?[&|]?").fullmatch
# For each command, its options that take a value.
_VALUED = {
    "add": (),
    "commit": (),
    "clean": ("-e", "--exclude"),
    "stash": ("-m", "--message"),
    "reset": (),
    "restore": ("-s", "--source"),
    "checkout": ("-b", "-B", "--orphan"),
    "switch": ("-c", "-C", "--create", "--force-create"),
}


class _Arguments:
    def __init__(self, words: list[str], valued: tuple[str, ...]) -> None:
        self.options: dict[str, list[str]] = {}
        self.names: list[str] = []
        self.paths: list[str] = []  # those after `--`
        rest = iter(words)
        for word in rest:
            if word == "--":
                self.paths = list(rest)
            elif word.startswith("--"):
                name, _, value = word.partition("=")
                self.options.setdefault(name, []).append(value or (next(rest, "") if name in valued else ""))
            elif word.startswith("-") and word != "-":
                for end, letter in enumerate(word[1:], 2):
                    values = self.options.setdefault(f"-{letter}", [])
                    if f"-{letter}" in valued:
                        values.append(word[end:] or next(rest, ""))
                        break
            else:
                self.names.append(word)

    def has(self, *options: str) -> bool:
        return not self.options.keys().isdisjoint(options)

    def values(self, *options: str) -> list[str]:
        return [value for option in options for value in self.options.get(option, ())]


class Git:
    """Reads the commands of one line in order. It changes nothing."""

    def __init__(self) -> None:
        self._until = time.monotonic() + PATIENCE
        self._added: list[tuple[Path, list[str]]] = []  # staged by the time that a later command runs

    def undone_by(self, words: Words, cwd: str) -> list[Path]:
        rest, folder = list(takewhile(lambda word: not _REDIRECT(word), words[1:])), Path(cwd)
        if len(rest) < len(words) - 1 and rest[-1:] in (["1"], ["2"]):
            rest.pop()
        given = iter(rest)
        for command in given:
            if command == "-C":
                folder /= os.path.expanduser(next(given, ""))  # noqa: PTH111 - that raises for no such user
            elif command == "-c":
                next(given, "")
            elif command in _VALUED:
                return self._undone(command, _Arguments(list(given), _VALUED[command]), folder)
            elif not command.startswith("-"):
                break
        return []

    def _undone(self, command: str, given: _Arguments, folder: Path) -> list[Path]:
        names, paths = given.names, given.paths
        match command:
            case "add" if names or paths or given.has("-A", "--all"):
                self._added.append((folder, names + paths or [":/"]))
            case "commit":
                self._added.clear()
            case "clean" if not given.has("-n", "--dry-run"):
                options = [option for option in ("-d", "-x", "-X") if given.has(option)]
                options += [f"--exclude={pattern}" for pattern in given.values("-e", "--exclude")]
                return self._untracked(folder, options, names + paths)
            case "stash" if names[:1] in ([], ["push"], ["save"]):
                paths = [] if names[:1] == ["save"] else names[1:] + paths
                found = self._differing(folder, ["HEAD"], paths) + ([] if paths else self._newly_added())
                if given.has("-u", "--include-untracked", "-a", "--all"):
                    options = ["-d", "-x"] if given.has("-a", "--all") else ["-d"]
                    found += self._untracked(folder, options, paths or [":/"])
                return found
            case "reset" if given.has("--hard", "--merge", "--keep"):
                target = self._commit(folder, names) or "HEAD"
                commits = [target] if given.has("--hard") else ["HEAD", target]
                return self._differing(folder, commits, []) + self._newly_added()
            case "restore" if given.has("-W", "--worktree") or not given.has("-S", "--staged"):
                source = self._commit(folder, given.values("-s", "--source"))
                source = source or ("HEAD" if given.has("-S", "--staged") else None)
                return self._differing(folder, [source] if source else [], names + paths)
            case "checkout" | "switch":
                source = self._commit(folder, names)
                if command == "checkout" and (paths := paths or names[bool(source) :]):
                    return self._differing(folder, [source] if source else [], paths)
                if given.has("-f", "--force", "--discard-changes"):
                    return self._differing(folder, [source or "HEAD"], []) + self._newly_added()
                return self._differing(folder, ["HEAD", source], []) if source else []
        return []

    def _commit(self, folder: Path, names: list[str]) -> str | None:
        """The commit that the first name stands for. Git also takes a branch that only the remote has."""
        name = "@{-1}" if names[:1] == ["-"] else "".join(names[:1])
        for each in (name, f"origin/{name}") if name and name[0] != "-" else ():
            if found := self._ask(folder, "rev-parse", "--verify", "--quiet", f"{each}^{{commit}}").strip():
                return found
        return None

    def _differing(self, folder: Path, commits: list[str], paths: list[str]) -> list[Path]:
        options = ("--name-only", "-z", "--no-renames", "--no-relative")
        if not (found := self._ask(folder, "diff", *options, *commits, "--", *paths).split("\0")[:-1]):
            return []
        root = Path(self._ask(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
        return [root / name for name in found]

    def _untracked(self, folder: Path, options: list[str], paths: list[str]) -> list[Path]:
        listing = self._ask(folder, "clean", "--dry-run", *options, "--", *paths)
        return [folder / name for name in re.findall(r"^Would remove (.+)", listing, re.MULTILINE)]

    def _newly_added(self) -> list[Path]:
        return [path for folder, paths in self._added for path in self._untracked(folder, ["-d"], paths)]

    def _ask(self, folder: Path, *words: str) -> str:
        """Nothing where git fails, as outside a repository: the command itself would fail too."""
        try:
            done = subprocess.run(
                [*_ASK, *words],
                cwd=folder,
                env=os.environ | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._until - time.monotonic(),
            )
        except subprocess.TimeoutExpired:
            raise Unreadable(f"git did not say in {PATIENCE} seconds what it would change") from None
        except (OSError, ValueError):
            return ""
        return "" if done.returncode else os.fsdecode(done.stdout)
