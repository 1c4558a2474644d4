"""Runs each page's examples in order, in one empty folder.

A block with a `title` is a file, and `python` and `sh` blocks run. A `console` block shows what
cannot run here, such as a server that stays up.
"""

import os
import re
import subprocess
import sys

import pytest

from tests.support import BIN, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-e", "-c"]}


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[1] or block[0] in RUNNERS]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "REPO": str(ROOT)}
    for language, title, code in examples(page):
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(code, encoding="utf-8")
            continue
        done = subprocess.run(
            [*RUNNERS[language], code],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            input="",
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
