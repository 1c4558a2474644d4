from base64 import b64decode
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlatch.core.errors import InputError
from runlatch.evidence.failure import Unverified
from runlatch.evidence.notes import Checkpoint, Signer, open_note, parse_keys

SIGNER, WITNESS = Signer("runlatch/acme/1", bytes(32)), Signer("witness.example", bytes(range(32)))
HEAD = Checkpoint("runlatch/acme/1", 3, bytes(32), 1000)
NOTE = SIGNER.sign(HEAD.text())


def test_the_key_of_gos_checksum_database_has_the_id_that_we_compute():
    text = "sum.golang.org+033de0ae+Ac4zctda0e5eza+HJyk9SxEdh+s3Ux18htTTAD8OuAn8"
    [key] = parse_keys(text)
    assert (key.id, str(key), key.key) == ("033de0ae", text, b64decode(text[24:])[1:])


def test_a_witness_may_add_its_signature():
    cosigned = NOTE + WITNESS.sign(HEAD.text()).split("\n\n")[1]
    assert Checkpoint.open(cosigned, [SIGNER.public], "It") == HEAD


def test_a_key_signs_checkpoints_of_its_own_tree_only():
    with pytest.raises(Unverified, match="not a checkpoint of witness"):
        Checkpoint.open(WITNESS.sign(HEAD.text()), [WITNESS.public], "It")


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "holds no public key"), ("ab" * 32, "no public key"), (f"x{SIGNER.public}", "copied wrongly")],
)
def test_what_is_no_key_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_keys(text)


@given(st.integers(0, len(NOTE)), st.integers(0, 3), st.text(max_size=3))
def test_no_edit_changes_what_a_note_says(start, length, text):
    with suppress(Unverified):
        assert (
            open_note(NOTE[:start] + text + NOTE[start + length :], [SIGNER.public], "It")[0] == HEAD.text()
        )
