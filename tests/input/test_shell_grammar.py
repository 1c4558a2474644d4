"""What bash really runs is among the commands that we find."""

import os
import shutil
import subprocess

import pytest

from runlatch.core.shell import simple_commands
from runlatch.core.values import Unreadable
from tests.support import missing


@pytest.mark.parametrize(
    "line",
    [
        ">out mark x",
        "2>/dev/null mark x",
        "A=1 </dev/null B=2 2>&1 mark x",
        "f() { mark x; }; f",
        "f ( ) { mark x; }; f",
        "function f { mark x; }; f",
        "function f() { mark x; }; f",
        r"echo $'it\'s'; mark x",
        r"echo $'a\\'; mark x",
        "bash -ce 'mark x'",
        "bash -c -- 'mark x'",
        "echo 'mark x' | sh",
        "echo -e mark x | bash -s",
        r"printf '%s\n' 'mark x' | sh",
        r"printf 'true\nmark x\n' | sh",
        'echo "$(case a in b) true;; a) mark x;; esac)"',
        'echo "$(case a in (a) true;; esac)"; mark x',
        'echo "$(echo case)"; mark x',
        "trap 'mark x' EXIT",
        "cat <<END-1\n$(mark x)\nEND-1",
        r"find bin -maxdepth 0 -exec echo {} \; -exec mark x \;",
    ],
)
def test_a_program_that_bash_runs_is_found(line, tmp_path):
    if shutil.which("bash") is None:
        missing("bash is not installed")
    (program := tmp_path / "bin" / "mark").parent.mkdir()
    program.write_text('#!/bin/sh\ntouch "$1"\n')
    program.chmod(0o700)
    path = f"{program.parent}{os.pathsep}{os.defpath}"
    subprocess.run(["bash", "-c", line], cwd=tmp_path, env={"PATH": path}, capture_output=True, check=True)
    assert (tmp_path / "x").exists()
    assert ("mark", "x") in [words[:2] for words in simple_commands(line)]


def test_a_redirection_before_the_program_is_kept():
    assert simple_commands(">out echo x; >other") == (("echo", "x", ">", "out"), (">", "other"))


def test_a_quoted_here_document_runs_nothing():
    assert simple_commands("cat <<'END-1'\n$(mark x)\nEND-1") == (("cat",),)


def test_many_actions_on_many_names_are_refused():
    with pytest.raises(Unreadable, match="too long"):
        simple_commands("find " + "-name do " * 2000 + "-exec " * 2000)


def test_text_before_a_script_is_no_command():
    assert simple_commands("echo mark; sh build.sh") == (("echo", "mark"), ("sh", "build.sh"))
