"""Each shortcut past a costly scan gives what the scan would."""

from hypothesis import given, settings
from hypothesis import strategies as st

from runlatch.core.provenance import probe, spelling
from runlatch.core.provenance.marks import disguised, phrases

PARTS = [
    *' \n\t-+()[].@_:/="aZ7',
    *["p q r ", " s", "at", "(aT]", "[At)", " DoT ", "[dOt)", "(.]", " . ", " @", "@ ", "www", "%41", "%0A"],
    *["GB12", " AB1D", "555", " 1234", "-4567", "+44", "(555)", "é", "\u200b", "\u2019", "\u00a0"],
]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=8).map(lambda parts: "".join(parts).encode())
MANY = settings(max_examples=1500)


@MANY
@given(TEXTS)
def test_the_outline_hides_no_grouped_number(text):
    assert spelling.grouped_numbers(text) == list(map(spelling.canonical, spelling._GROUPED.findall(text)))


@given(st.from_regex(spelling._GROUPED))
def test_every_grouped_number_shows_in_the_outline(text):
    assert len(spelling.grouped_numbers(text)) == len(spelling._GROUPED.findall(text))


@MANY
@given(TEXTS)
def test_the_outline_hides_no_disguise(text):
    closed = spelling._SPACED.sub(lambda found: found[0].replace(b" ", b""), spelling.fold(text))
    assert spelling.unmask(text) == spelling._SPELT_DOT.sub(b".", spelling._SPELT_AT.sub(b"@", closed))


@given(st.lists(TEXTS, max_size=4).map(b"\n".join))
def test_the_changed_lines_hold_all_that_was_disguised(text):
    def values(text):
        return spelling.token_set(text) | phrases(text)

    assert disguised(text) | values(text) == values(spelling.unmask(text)) | values(text)


@MANY
@given(TEXTS.filter(bytes.strip) | st.from_regex(rb"[wW]{0,3}[a-cA-C\d_.@]{1,12}", fullmatch=True))
def test_a_simple_argument_has_the_spellings_that_a_text_would(value):
    assert probe._spellings(value) == probe._spellings_of_text(value)


def test_wide_punctuation_parts_tokens():
    marks = "\u00a0\u00ab\u00bb\u2013\u2014\u2018\u2019\u201c\u201f\u2026\u3000\u3001\u300c\u300d\uff0c"
    assert spelling.tokens("x".join(marks).encode()) == [b"x"] * (len(marks) - 1)
    assert spelling.tokens("5\u20ac\u00a9".encode()) == ["5\u20ac\u00a9".encode()]
