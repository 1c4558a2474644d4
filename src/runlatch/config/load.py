"""Loads a configuration: follows `extends`, builds the rulebook, and reports every fault at its line."""

import os
from pathlib import Path

from runlatch.config.connections import connection_faults, store_and_key, unenforced_faults
from runlatch.config.documents import Document, Place, parse_document, read_document
from runlatch.config.extends import Overlay
from runlatch.config.gather import Gatherer
from runlatch.config.settings import Config
from runlatch.config.source import ConfigFile, Layer
from runlatch.config.subjects import Registry
from runlatch.core.errors import ConfigError, suggestion
from runlatch.core.program import Faults, Program
from runlatch.core.rulebook import Policy, Rulebook

MAX_FILES_EXTENDED = 16
DEFAULT_GROUP = "default_approvers"  # the name of the group that a list of default approvers makes
_SHORTEST_SECRET = 8  # hiding a shorter value, such as a limit of 5, would garble line numbers and words


def load_config(path: str | Path | None = None) -> Config:
    """Reads the file at `path`, or `$RUNLATCH_CONFIG`, or `./runlatch.yaml`. Raises ConfigError."""
    path = Path(path or os.environ.get("RUNLATCH_CONFIG") or "runlatch.yaml")
    if path.parts[:1] == ("~",):  # an MCP client's settings pass through no shell
        path = path.expanduser()
    if not os.access(path, os.F_OK):
        advice = "Name one with --config or RUNLATCH_CONFIG, or draft one with `runlatch init`."
        raise ConfigError(f"{path}: there is no such configuration. {advice}")
    return _load(read_document(path, os.environ), path)


def parse_config(text: str, folder: Path, name: str = "runlatch.yaml") -> Config:
    """Reads `text` as if it were the file `name` in `folder`. Raises ConfigError."""
    return _load(parse_document(text, name, os.environ), folder / Path(name).name)


def _load(document: Document, path: Path) -> Config:
    layers = _layers(document, path)
    faults = [fault for layer in layers for fault in (*layer.document.faults, *connection_faults(layer))]
    faults += unenforced_faults(layers)
    merged, overlays = layers[0].file, []
    for layer in layers[1:]:
        overlays.append(Overlay(merged, layer))
        merged = overlays[-1].merged

    environment = merged.environment or Rulebook().environment
    gatherer = Gatherer(Registry(merged.tools), environment)
    gatherer.add(layers[0])
    for overlay in overlays:
        overlay.keep_environment(gatherer.rules(), environment)
        overlay.keep_prerequisites(gatherer.rules())
        gatherer.add(overlay.layer)
        faults += overlay.faults
    faults += gatherer.faults + _setting_faults(layers, merged, environment)

    rulebook = _rulebook(merged, tuple(gatherer.policies))
    try:
        Program(rulebook)
    except Faults as error:
        faults += [_locate(place, cause, layers, gatherer) for place, cause in error.faults]
    if faults:
        raise _refusal(faults, layers)

    store, key_file = store_and_key(layers)
    return Config(
        rulebook=rulebook,
        store=store,
        key_file=key_file,
        token=merged.token or os.environ.get("RUNLATCH_TOKEN") or None,
        notify=merged.notify,
        console_url=merged.console_url,
        files=tuple(p.absolute() for p in (*(layer.path for layer in reversed(layers)), *gatherer.files)),
        notes=tuple(gatherer.notes),
    )


def _layers(document: Document, path: Path) -> list[Layer]:
    """The chain of files, from the baseline down to the one that was asked for."""
    layers: list[Layer] = []
    try:
        while True:
            layer = Layer(*document.salvage(ConfigFile), path)
            layers.insert(0, layer)
            if layer.file.extends is None:
                if document.has(("extends",)) and not layer.document.faults:
                    raise ConfigError(document.fault(("extends",), "'extends' is empty."))
                return layers
            path = layer.existing(("extends",), layer.file.extends)
            if any(path.resolve() == other.path.resolve() for other in layers):
                raise ConfigError(layer.fault(("extends",), f"'extends' comes back round to {path}."))
            if len(layers) > MAX_FILES_EXTENDED:
                raise ConfigError(
                    layer.fault(("extends",), f"more than {MAX_FILES_EXTENDED} files are extended.")
                )
            document = read_document(path, os.environ)
    except ConfigError as error:
        earlier = [fault for layer in layers for fault in layer.document.faults]
        raise _refusal([*earlier, *error.faults], layers) from None


def _setting_faults(layers: list[Layer], merged: ConfigFile, environment: str) -> list[str]:
    faults = []
    for layer in layers:
        if (listed := layer.file.environments) and environment not in listed:
            cause = f"the environment '{environment}' is not listed.{suggestion(environment, listed)}"
            faults.append(layer.fault(("environments",), cause))
    if isinstance(merged.default_approvers, tuple) and DEFAULT_GROUP in merged.approvers:
        place = ("approvers", DEFAULT_GROUP)
        faults.append(
            _writer(place, layers).fault(place, f"the name '{DEFAULT_GROUP}' is taken by that list.")
        )
    return faults


def _rulebook(file: ConfigFile, policies: tuple[Policy, ...]) -> Rulebook:
    defaults, groups, default_group = Rulebook(), file.approvers, file.default_approvers
    if isinstance(default_group, tuple):
        groups, default_group = groups | {DEFAULT_GROUP: default_group}, DEFAULT_GROUP
    return Rulebook(
        tenant=file.tenant or defaults.tenant,
        environment=file.environment or defaults.environment,
        shadow=file.mode == "shadow",
        strict=bool(file.strict),
        tools=file.tools,
        policies=policies,
        windows=file.windows,
        sequences=file.sequences,
        triggers=file.triggers,
        approvers=groups,
        default_approvers=default_group,
        approval_ttl=file.approval_ttl or defaults.approval_ttl,
        trusted_targets=file.trusted_targets or (),
        untrusted_calls=file.untrusted_calls or defaults.untrusted_calls,
    )


def _locate(place: Place, cause: str, layers: list[Layer], gatherer: Gatherer) -> str:
    """Turns a place in the rulebook into a file and a line."""
    if len(place) > 1 and place[0] == "policies":
        return gatherer.fault(place[1:], cause)
    if len(place) > 1 and place[0] == "triggers":
        origins = [(layer, n) for layer in layers for n in range(len(layer.file.triggers))]
        layer, index = origins[int(place[1])]
        return layer.fault(("triggers", index, *place[2:]), cause)
    return _writer(place, layers).fault(place, cause)


def _writer(place: Place, layers: list[Layer]) -> Layer:
    """The last file that spells out the most of a place."""
    return max(
        reversed(layers), key=lambda layer: sum(layer.document.has(place[: n + 1]) for n in range(len(place)))
    )


def _refusal(faults: list[str], layers: list[Layer]) -> ConfigError:
    """No fault shows a value that came from the environment, whichever check quoted it."""
    for layer in layers:
        for name, value in layer.document.expanded.items():
            if len(value) >= _SHORTEST_SECRET:
                faults = [fault.replace(value, f"${{{name}}}") for fault in faults]
    return ConfigError(*dict.fromkeys(faults))
