import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlatch.core.shell import MAX_LINE, simple_commands
from runlatch.core.values import Unreadable

arguments = st.lists(st.text("ab \t\n'\"\\$`();&|<>#é", max_size=6), max_size=4)


@given(arguments, arguments, st.sampled_from([";", " && ", "||", " | ", "\n", " # a; b\n"]))
def test_quoted_words_come_back_whole(first, second, between):
    line = shlex.join(["one", *first]) + between + shlex.join(["two", *second])
    assert simple_commands(line) == (("one", *first), ("two", *second))


@given(
    arguments,
    st.lists(st.sampled_from(["sh -c QUOTED", 'echo "$(LINE)"', "(LINE)", "eval QUOTED"]), max_size=3),
)
def test_a_command_is_found_inside_others(words, wrappers):
    line = shlex.join(["/bin/inner", *words])
    for wrapper in wrappers:
        line = wrapper.replace("QUOTED", shlex.quote(line)).replace("LINE", line)
    assert ("inner", *words) in simple_commands(line)


@given(st.text("ab -\n'\"\\$`();&|<>#=", max_size=15))
def test_any_text_is_read(line):
    assert all(simple_commands(line))


@pytest.mark.parametrize("line", ["cd a;" * 9999, "sudo -a b " * 15 + "c" * 500_000], ids=len)
def test_a_line_that_would_be_slow_to_check_is_refused(line, session):
    assert session.bash(line) == "deny"
    assert "cannot be checked" in session.reason


def test_a_here_document_that_never_ends_hides_nothing():
    assert ("curl", "a") in simple_commands("cat <<END\ncurl a")


@pytest.mark.parametrize(
    "line", ["$(" * 17, "sudo " * 99 + "ls", "eval " * 99, "a" * (MAX_LINE + 1)], ids=len
)
def test_a_line_past_a_limit_is_refused(line, session):
    with pytest.raises(Unreadable):
        simple_commands(line)
    assert session.bash(line) == "deny"
