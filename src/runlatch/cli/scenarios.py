"""`runlatch test`: plays scenario files against the configuration."""

import sys
from pathlib import Path

import click

from runlatch.cli.options import config_option, config_path, json_option
from runlatch.cli.output import Styled, paragraph, print_json, say
from runlatch.core.errors import InputError

_USUAL_PLACES = ("scenarios.yaml", "scenarios.yml", "scenarios")


@click.command()
@config_option
@json_option
@click.option("-k", "--match", metavar="TEXT", default="", help="Only scenarios with this in their name.")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
def test(as_json: bool, match: str, paths: tuple[Path, ...]) -> None:
    """Play scenario files against the configuration.

    PATHS are files or folders; by default scenarios.yaml and scenarios/. Each scenario gets a store
    of its own, in memory. No tool runs and nobody is notified. Exits with 1 if one fails.
    """
    from runlatch.config.load import load_config
    from runlatch.scenarios.files import read_scenarios
    from runlatch.scenarios.play import play_in_memory

    places = paths or [path for path in map(Path, _USUAL_PLACES) if path.exists()]
    if not places:
        raise InputError("There is no scenarios.yaml or scenarios/ here. Name a scenario file or a folder.")
    scenarios = [each for each in read_scenarios(places) if match.casefold() in each.name.casefold()]
    if not scenarios:
        raise InputError(f"No scenario has '{match}' in its name.")
    sources = dict.fromkeys(each.source for each in scenarios)
    configs = {source: source.load() if source else load_config(config_path()) for source in sources}

    failed = 0
    for scenario in scenarios:
        failure = play_in_memory(scenario, configs[scenario.source])
        failed += failure is not None
        if as_json:
            row = {
                "name": scenario.name,
                "passed": not failure,
                "file": str(scenario.file),
                "line": scenario.line,
            }
            print_json([row | (failure._asdict() if failure else {})])
        elif failure is None:
            say(Styled("ok    ", "good"), scenario.name)
        else:
            say(Styled("FAIL  ", "stop"), Styled(scenario.name, "bold"))
            for line in failure.lines():
                paragraph(line, indent=6)
    if not as_json:
        say()
        say(Styled(f"{len(scenarios) - failed} passed, {failed} failed.", "stop" if failed else "good"))
    sys.exit(1 if failed else 0)
