"""The reference pages list what the code has: no less, and no more."""

import re

import click
import pytest

from runlatch.cli.main import main
from runlatch.config.templates import Template
from runlatch.core.builtins import BUILT_IN
from runlatch.evidence import bundle
from runlatch.store.schema import FORMAT_VERSION
from tests.support import ROOT

SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
CLI = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
EVERYWHERE = {"-c", "--config"}


def contexts(context):
    yield context
    if isinstance(context.command, click.Group):
        for name in context.command.list_commands(context):
            yield from contexts(click.Context(context.command.get_command(context, name), context, name))


CONTEXTS = list(contexts(click.Context(main, info_name="runlatch", terminal_width=78)))
COMMANDS = {
    context.command_path.removeprefix("runlatch "): context.command
    for context in CONTEXTS
    if getattr(context.command, "invoke_without_command", True)
}
ROWS = dict(re.findall(r"^\| `([a-z]+(?: [a-z]+)?)\b[^`]*` \|.*\|(.*)\|$", CLI, re.MULTILINE))


def test_the_commands_are_listed():
    assert ROWS.keys() == COMMANDS.keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_options_are_listed(name):
    section = re.search(rf"^### {name}\n(.*?)^#", CLI, re.MULTILINE | re.DOTALL)
    listed = re.findall(r"`(--?[a-z][a-z-]*)", section[1] if section else ROWS[name])
    options = [p for p in COMMANDS[name].params if isinstance(p, click.Option) and not p.hidden]
    assert set(listed) == {spelling for option in options for spelling in option.opts} - EVERYWHERE


def test_the_environment_variables_are_listed():
    of_options = {parameter.envvar for command in COMMANDS.values() for parameter in command.params}
    named = set(re.findall(r"\bRUNLATCH_[A-Z_]*[A-Z]\b", SOURCE))
    listed = set(re.findall(r"`(RUNLATCH_\w+)`", CLI))
    assert listed == (of_options - {None}) | named | {"RUNLATCH_HEADER_NAME"}


def test_help_fits_80_columns_and_cuts_no_summary():
    lines = [line for context in CONTEXTS for line in context.get_help().splitlines()]
    assert [line for line in lines if len(line) > 80 or re.search(r"[a-z]\.\.\.$", line)] == []


def test_the_reason_codes_are_listed():
    built_in = {code for codes in BUILT_IN.values() for code in codes}
    of_templates = {f"run_chain_{template.__struct_config__.tag}" for template in Template.__subclasses__()}
    others = set(re.findall(r'(?:\brefusal\(\s*|reason_codes=\()"(\w+)"', SOURCE))
    page = (ROOT / "docs" / "reason-codes.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == built_in | of_templates | others


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Manual")[2]
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", manual)) >= {p.name for p in (ROOT / "docs").glob("*.md")}


def test_links_to_headings_lead_somewhere():
    def headings(page):
        found = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in found}

    broken = [
        (page.name, file, anchor)
        for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
        for file, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text(encoding="utf-8"))
        if anchor not in headings(page.parent / file if file else page)
    ]
    assert broken == []


def test_the_changelog_has_the_current_formats():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert f"| The store | {FORMAT_VERSION} |" in changelog
    assert f"bundle-format.md) | {bundle.FORMAT.split()[-1]} |" in changelog
