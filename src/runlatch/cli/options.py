"""Options that many commands share."""

from pathlib import Path

import click


def _remember(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is not None:
        ctx.meta["runlatch.config"] = path


def config_path() -> Path | None:
    """The `--config` given before or after the command's name."""
    path: Path | None = click.get_current_context().meta.get("runlatch.config")
    return path


config_option = click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path),
    callback=_remember,
    expose_value=False,
    help="The configuration. Default: $RUNLATCH_CONFIG, or ./runlatch.yaml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
actor_option = click.option(
    "--as",
    "actor",
    metavar="NAME",
    help="Who you are, on a local store; recorded as unauthenticated. Default: your login name.",
)
