"""Git commands are denied just when they would change the guard. Each is then run, to see what it does."""

import os
import shutil
import subprocess

import pytest

from runlatch.config.load import load_config
from runlatch.integrations.hooks.protection import Protection

ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull} | {
    f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}
START = """
git init -q -b main; mkdir src; echo 1 > src/a; git add src; git commit -m 1; git branch old
echo 'tools: {}' > runlatch.yaml
"""
COMMIT = "git add runlatch.yaml; git commit -m 2; git branch same\n"
STATES = {
    "untracked": "",
    "ignored": "echo runlatch.yaml > .git/info/exclude\n",
    "committed": COMMIT,
    "edited": COMMIT + "echo '# mine' >> runlatch.yaml\n",
}
COMMANDS = [
    "git stash",
    "git stash -u 2>&1 | tail -1",
    "git stash push -am wip",
    "git stash push -u -m wip src",
    "git add -A && git stash",
    "git stash list",
    "git clean -fd",
    "git clean -fdx",
    "git clean -nd",
    "git clean -fd -e runlatch.yaml",
    "cd src && git clean -fdx",
    "git checkout -- .",
    "git -C src checkout .",
    "git checkout old",
    "git checkout -b new",
    "git switch -f same",
    "git restore :/",
    "git restore --staged .",
    "git reset --hard",
    "git reset --hard old",
    "git reset old",
]


def run(line, folder):
    subprocess.run(["sh", "-c", line], cwd=folder, capture_output=True)


@pytest.mark.parametrize("state", STATES)
def test_a_command_is_denied_just_when_it_would_change_the_configuration(tmp_path, monkeypatch, state):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    (start := tmp_path / "start").mkdir()
    run(START + STATES[state] + "echo 2 > src/a; echo 2 > src/new", start)
    denied, harmful = set(), set()
    for number, command in enumerate(COMMANDS):
        if "same" in command and COMMIT not in STATES[state]:
            continue
        folder = shutil.copytree(start, tmp_path / str(number), ignore=shutil.ignore_patterns("hooks"))
        path = folder / "runlatch.yaml"
        if Protection(load_config(path)).objection("Bash", {"command": command}, str(folder)):
            denied.add(command)
        run(command, folder)
        if not path.exists() or path.read_text() != (start / path.name).read_text():
            harmful.add(command)
    assert harmful
    # Git itself refuses to leave a branch with the edit.
    assert denied == harmful | ({"git checkout old"} if state == "edited" else set())
