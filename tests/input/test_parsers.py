"""Our own readers of text, held to what the libraries that write it meant."""

import json
from contextlib import suppress

import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from runlatch.core.errors import InputError
from runlatch.core.provenance import formats
from runlatch.core.values import encode
from runlatch.evidence.failure import Unverified
from runlatch.evidence.notes import Checkpoint, Signer, parse_keys
from runlatch.integrations.mcp import jsonc, wire
from runlatch.integrations.mcp.events import Events

SIGNER = Signer("runlatch/acme", bytes(32))


def trees(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=8,
    )


def pieced(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map(pieces[0][:0].join)


def texts_in(value, keys=()):
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in texts_in(item, (*keys, key))]
    if isinstance(value, list):
        return [found for item in value for found in texts_in(item, keys)]
    return [(keys, value.split())] if isinstance(value, str) else []


KEYS = st.sampled_from(["to", "body", "iban", "a_b"])
JSON = trees(st.none() | st.booleans() | st.integers() | st.text(max_size=8), st.text(max_size=3))
PROSE = pieced("word ", "to: x ", "- ", "'", '"', "\n", "#", "é", "\\", "a" * 40 + " ", ": ", "x@y.example")
SYNTAX = pieced(
    *"{}[]\"':,- \n\r\t\\#1e",
    "\\x",
    "\\U",
    "\\u",
    "//",
    "/*",
    "*/",
    "to",
    "None",
    "\ufeff",
    "\ud800",
    "9" * 5000,
)


@given(JSON)
def test_a_result_in_json_comes_back_whole(value):
    assert formats.parse(json.dumps([value], indent=1)) == [value]


@given(trees(st.integers() | st.text(), st.text(max_size=3)))
def test_a_result_as_a_repr_comes_back_whole(value):
    assert formats.parse(repr([value])) == [value]


@given(st.lists(st.dictionaries(KEYS, trees(PROSE, KEYS), min_size=1), min_size=1, max_size=2), st.booleans())
@example([{"to": [{"body": "x"}, ["y"]]}], True)
def test_no_text_in_a_yaml_result_passes_for_another_field(rows, allow_unicode):
    text = yaml.safe_dump(rows, sort_keys=False, allow_unicode=allow_unicode)
    assert texts_in(formats.parse(text)) == texts_in(rows)


@given(SYNTAX)
def test_any_result_is_fields_or_text(text):
    assert isinstance(formats.parse(text), str | list | dict)


@given(JSON, st.sampled_from([" ", "\r\n", "/* , */", "// ]\n"]))
def test_settings_mean_the_same_with_any_gaps(value, gap):
    assert (
        jsonc.parse(gap + json.dumps(value, separators=(f"{gap},{gap}", f"{gap}:{gap}")) + gap).value == value
    )


@given(SYNTAX)
def test_any_settings_are_read_or_refused(text):
    with suppress(ValueError):
        root = jsonc.parse(text)
        assert jsonc.parse(text[root.start : root.end]).value == root.value


@given(
    st.lists(
        pieced(b"data:", b"id:", b"retry:", b"event:", b"\r", b"\n", b"1", b" ", b"\xff", b"\x00"), max_size=5
    )
)
def test_any_event_stream_reads_the_same_in_pieces(chunks):
    whole, pieces = Events(), Events()
    assert [found for chunk in chunks for found in pieces.feed(chunk)] == whole.feed(b"".join(chunks))
    assert (pieces.last_id, pieces.retry) == (whole.last_id, whole.retry)


@given(
    st.dictionaries(
        st.sampled_from(["id", "method", "params", "result", "error", "Method"]),
        st.just("tools/call")
        | trees(st.none() | st.floats() | st.just("\ud800"), st.sampled_from(["name", "arguments", "_meta"]))
        | JSON,
    )
)
def test_a_message_that_is_accepted_is_read_the_same_once_forwarded(message):
    for read in (wire.from_client, wire.from_server):
        try:
            accepted = read(json.dumps(message).encode())
        except wire.Malformed as fault:
            assert json.loads(encode(fault.reply()))["error"]["code"] == fault.code
        else:
            assert read(encode(accepted)) == accepted


@given(st.integers(0, 200), st.integers(0, 3), st.text(max_size=3))
def test_no_edit_makes_another_key(start, length, text):
    line = str(SIGNER.public)
    with suppress(InputError):
        assert parse_keys(line[:start] + text + line[start + length :]) == [SIGNER.public]


@given(st.integers(0, 200), st.integers(0, 3), st.text(max_size=3))
def test_no_edit_makes_another_checkpoint(start, length, text):
    checkpoint = Checkpoint(SIGNER.public.name, 7, bytes(32), 1000)
    note = SIGNER.sign(checkpoint.text())
    with suppress(Unverified):
        assert (
            Checkpoint.open(note[:start] + text + note[start + length :], [SIGNER.public], "it") == checkpoint
        )
