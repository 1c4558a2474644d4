"""A book's running tallies of open calls give what a walk over those calls would."""

from decimal import Decimal

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from runlatch.core.bounds import OVERFLOW
from runlatch.core.tally import MAX_LIST, Book, Entry

SUBJECTS = ("tools.pay", "unreviewed.pay")
MEASURES = ("calls", "argValues", "numericSums", "numericMaximums")
ENTRIES = st.builds(
    Entry,
    st.sampled_from([SUBJECTS, SUBJECTS[:1], ("tools.other",), ()]),
    st.dictionaries(st.just("x"), st.sampled_from(["-7", "-0.5", "0", "0.25", "5", "5", "900"]).map(Decimal)),
    st.dictionaries(st.just("x"), st.lists(st.sampled_from("abc"), min_size=1, unique=True).map(tuple)),
)
OPERATIONS = st.sampled_from("12345")
STANDINGS = st.sampled_from(["open", "open", "open", "doubtful", "confirmed", "nowhere"])


def walked(book, proposed):
    """The same book with each other open call as a doubtful one, which bounds a fact alike."""
    copy = msgspec.json.decode(msgspec.json.encode(book), type=Book)
    for operation, entry in book.open.items():
        copy.move(operation, entry, "nowhere" if operation == proposed else "doubtful")
    return copy


def facts(book, operation, entry):
    return [
        book.read(subject, measure, "x", operation, entry) for subject in SUBJECTS for measure in MEASURES
    ]


@settings(max_examples=300)
@given(st.lists(st.tuples(OPERATIONS, ENTRIES, STANDINGS, st.booleans()), max_size=20))
def test_open_calls_bound_each_fact_however_they_came_and_went(moves):
    book = Book()
    for operation, entry, standing, is_read in moves:
        if is_read:
            assert facts(book, operation, entry) == facts(walked(book, operation), operation, entry)
        book.move(operation, entry, standing)
    assert facts(book, "", None) == facts(walked(book, ""), "", None)


def test_a_list_overflows_only_while_too_many_values_are_open():
    book = Book()
    entries = [Entry(SUBJECTS, {}, {"x": (f"v{number}",)}) for number in range(MAX_LIST + 1)]
    for number, entry in enumerate(entries):
        book.move(str(number), entry, "open")
    assert book.read("tools.pay", "argValues", "x", "", None) is OVERFLOW
    book.move("0", entries[0], "nowhere")
    assert len(book.read("tools.pay", "argValues", "x", "", None).entries) == MAX_LIST


def test_reading_changes_nothing_that_is_stored():
    book = Book()
    book.move("1", Entry(SUBJECTS, {"x": Decimal(5)}, {}), "open")
    stored = msgspec.json.encode(book)
    facts(book, "1", None)
    assert msgspec.json.encode(book) == stored
