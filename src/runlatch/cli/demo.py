"""`runlatch demo`: shows the guard at work."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from runlatch.cli.output import Styled, paragraph, say

if TYPE_CHECKING:
    from runlatch.demo.stage import Event

_CALL_WIDTH, _COLUMN_WIDTH = 46, 17


@click.command()
@click.option(
    "--keep",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Play in this new folder and keep it, to try the other commands on.",
)
@click.option("--serve", is_flag=True, help="Then serve the console on the demo's runs.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="For --serve. Default: any free one.")
def demo(keep: Path | None, serve: bool, port: int) -> None:
    """Watch the guard stop four dangerous chains of harmless calls."""
    from runlatch.demo.story import play_demo

    if serve:
        from runlatch.server.launch import require_extra

        require_extra()  # before the story, not after it
    with TemporaryDirectory(prefix="runlatch-demo-") as scratch:
        _draw(play_demo(keep or Path(scratch)))
        if serve:
            return _serve(keep or Path(scratch), port)
    say()
    if shutil.which("runlatch") is None:
        activate = Path(sys.executable).with_name("activate")
        say(Styled("First:          ", "dim"), f"source {shlex.quote(os.path.relpath(activate))}")
    if keep is None:
        say(Styled("Look around:    ", "dim"), "runlatch demo --keep demo")
    else:
        say(Styled("Look around:    ", "dim"), f"cd {shlex.quote(str(keep))}")
        say(" " * 16, "runlatch requests; runlatch show batch-7; runlatch report")
    say(Styled("In a browser:   ", "dim"), "runlatch demo --serve")
    say(Styled("Guard your own: ", "dim"), "runlatch init --help")


def _serve(folder: Path, port: int) -> None:
    from runlatch.server import credentials
    from runlatch.server.launch import launch
    from runlatch.server.settings import Settings
    from runlatch.server.tenants import Tenants

    def announce(settings: Settings, tenants: Tenants) -> None:
        [tenant] = (hosted.engine.tenant for hosted in tenants.all())
        groups = tuple(tenant.program.rulebook.approvers)
        code = credentials.issue(tenant, "link", "alice", "admin", groups, lasts=credentials.LINK_LASTS)
        say()
        say("Two requests wait for you in the console. This link signs you in as alice, once:")
        say("  ", Styled(f"{settings.url}/login?code={code}", "note"))
        say(Styled("Press Ctrl-C to stop.", "dim"))

    launch(Settings(config=str(folder / "runlatch.yaml"), port=port), announce)


def _draw(events: Iterable["Event"]) -> None:
    from runlatch.demo.stage import Heading, Row

    scene = 0
    for event in events:
        if isinstance(event, Heading):
            if not scene:
                say(Styled("Every call below is permitted on its own. Runlatch remembers the run.", "bold"))
                say(Styled("The agents and tools are scripted. The guard and its decisions are real.", "dim"))
            scene += 1
            say()
            columns = f"{'call alone':{_COLUMN_WIDTH}}whole run" if event.compares else ""
            title = f"{scene}. {event.text}"
            say(Styled(title.ljust(_CALL_WIDTH if columns else 0), "bold"), Styled(columns, "dim"))
        elif isinstance(event, Row):
            say(
                f"   {event.text}".ljust(_CALL_WIDTH),
                event.alone.ljust(_COLUMN_WIDTH),
                _decision(event.guarded),
            )
        else:
            paragraph(event.text, indent=5, tone=event.tone)


def _decision(text: str) -> Styled:
    from runlatch.sdk.describe import tone_of

    tone = tone_of(text.split()[0]) or "note"
    return Styled(text if tone == "good" else text.upper(), tone)
