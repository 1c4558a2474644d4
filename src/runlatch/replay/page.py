"""Writes a replay's report as one HTML page that loads nothing and runs nothing."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from runlatch.core.text import printable
from runlatch.replay import wording
from runlatch.replay.summary import Report


def render(report: Report) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.from_string((files("runlatch.replay") / "page.html").read_text(encoding="utf-8"))
    return template.render(report=report, words=wording)
