"""The geometry of the meters and charts. Every place is a percentage, so the drawings fit any width."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from runlatch.core.records import Match
from runlatch.core.text import describe
from runlatch.core.values import NUMBER_TYPES
from runlatch.engine.operator.explain import Point, Totals
from runlatch.sdk.describe import VERBS, Measure, comparisons, measures

MAX_CHARTS = 6

_MEASURES = {"numericSums": "Total", "numericMaximums": "Largest", "argValues": "Values of"}
_SIGNS = {">=": "≥", "<=": "≤", "!=": "≠", "==": "="}


class Meter(NamedTuple):
    value: float
    limit: float
    if_all_approved: float | None
    is_over: bool


class Gauge(NamedTuple):
    label: str
    measure: Measure
    threshold: str
    meter: Meter | None


class Spot(NamedTuple):
    x: float
    y: float
    seq: int
    verb: str
    text: str


class Chart(NamedTuple):
    label: str
    path: str
    line: str
    limits: list[tuple[float, str]]
    stops: list[Spot]
    first: Spot
    last: Spot


def label(path: str) -> str:
    """A fact in words, such as `Total amount of pay`."""
    match path.removeprefix("context.").split("."):
        case ["action", "arguments", *names] if names:
            return f"The argument {'.'.join(names)}"
        case ["sequences", name, "matched"]:
            return f"The sequence {name}"
        case ["run", group, key, measure, *names]:
            within = " without review" if group == "unreviewed" else ""
        case ["windows", window, group, key, measure, *names]:
            within = f" in the window {window}"
        case steps:
            return ".".join(steps)
    if measure == "calls":
        return f"Calls {'labelled' if group == 'labels' else 'of'} {key}{within}"
    return f"{_MEASURES.get(measure, measure)} {'.'.join(names)} of {key}{within}"


def _signed(threshold: str) -> str:
    return " ".join(_SIGNS.get(word, word) for word in threshold.split(" "))


def _number(value: Any) -> Decimal | None:
    """The most that a recorded number can be, where it is of a size to draw."""
    value = value.get("high") if type(value) is dict else value
    number = Decimal(str(value)) if type(value) in (*NUMBER_TYPES, float) else None
    return number if number is not None and abs(number.adjusted()) < 100 else None


def _limits(conditions: Mapping[str, Any]) -> dict[str, list[tuple[str, str, Decimal]]]:
    """For each path, the rules that order it against a number, with the relation and the number."""
    limits: dict[str, list[tuple[str, str, Decimal]]] = {}
    for rule, condition in conditions.items():
        for path, relation, limit in comparisons(condition):
            if relation[0] in "<>" and type(path) is str and (number := _number(limit)) is not None:
                limits.setdefault(path, []).append((rule, relation, number))
    return limits


def _percent(value: Decimal, low: Decimal, high: Decimal) -> float:
    return round(float((value - low) * 100 / ((high - low) or 1)), 2)


def gauges(
    match: Match, evaluated: Mapping[str, Any], conditions: Mapping[str, Any], totals: Mapping[str, Any]
) -> list[Gauge]:
    """One rule's numbers against their thresholds."""
    limits, found = _limits({match.rule: conditions.get(match.rule)}), []
    for measure in measures(match, evaluated, conditions, totals):
        value, total, meter = _number(evaluated.get(measure.path)), _number(totals.get(measure.path)), None
        if value is not None and value >= 0 and measure.path in limits:
            _, relation, limit = limits[measure.path][0]
            if limit > 0:
                scale = Decimal(0), max(value, limit, total or 0) * Decimal("1.15")
                more = _percent(max(total, value), *scale) if total else None
                is_over = relation[0] == ">" and value >= limit
                meter = Meter(_percent(value, *scale), _percent(limit, *scale), more, is_over)
        found.append(Gauge(label(measure.path), measure, _signed(measure.threshold), meter))
    return found


def charts(totals: Totals) -> list[Chart]:
    """The totals that moved or have a limit to pass. Those that a rule stopped at come first."""
    limits = _limits(totals.conditions)
    drawn = {
        path: [limit for limit in limits.get(path, []) if limit[2] > 1 or not path.endswith(".calls")]
        for path in totals.points
    }
    paths = [
        path
        for path, points in totals.points.items()
        if any(point.value for point in points) and (drawn[path] or len({p.value for p in points}) > 2)
    ]
    paths.sort(key=lambda path: (not any(p.stop for p in totals.points[path]), path.endswith(".calls")))
    return [_chart(path, totals.points[path], drawn[path]) for path in paths[:MAX_CHARTS]]


def _chart(path: str, points: list[Point], limits: Iterable[tuple[str, str, Decimal]]) -> Chart:
    levels = {number: f"{_signed(relation)} {describe(number)} · {rule}" for rule, relation, number in limits}
    numbers = [Decimal(0), *levels, *(point.value for point in points)]
    low, high = min(numbers), max(numbers)
    high += (high - low) * Decimal("0.18")

    def height(value: Decimal) -> float:
        return round(100 - _percent(value, low, high), 2)

    end = Decimal(points[-1].seq)
    spots = [
        Spot(
            round(_percent(Decimal(point.seq), Decimal(0), end) * 0.97, 2),
            height(point.value),
            point.seq,
            VERBS[point.stop] if point.stop else "",
            describe(point.value),
        )
        for point in points
    ]
    # A window may be far from zero when the run first reads it.
    start = spots[0].y if path.startswith("context.windows.") else height(Decimal(0))
    line = f"M0 {start}" + "".join(f"H{spot.x}V{spot.y}" for spot in spots) + "H100"
    lines = [(height(number), text) for number, text in levels.items()]
    return Chart(label(path), path, line, lines, [spot for spot in spots if spot.verb], spots[0], spots[-1])
