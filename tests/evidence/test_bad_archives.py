"""A bundle is input that nobody has vouched for."""

import io
import random
import tracemalloc
import zipfile

import pytest

from runlatch.core.errors import InputError
from runlatch.evidence.archive import MAX_LINE_BYTES
from runlatch.evidence.failure import Unverified
from runlatch.evidence.verify import verify
from tests.evidence.story import edited, export, keys_of, packed, signed_again, unpacked, verified


@pytest.fixture
def bundle(engine):
    return export(engine, run="batch")


@pytest.mark.parametrize("data", [b"", b"not an archive", b"PK\x03\x04" + bytes(100)])
def test_what_is_no_archive_is_bad_input(engine, data):
    with pytest.raises(InputError, match="no bundle"):
        verified(engine, data)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    "name", ["records.jsonl", "../outside", "/tmp/outside", "./runs.jsonl", "RUNS.JSONL"]
)
def test_a_further_name_is_refused(engine, bundle, name):
    with zipfile.ZipFile(file := io.BytesIO(bundle), "a") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"")
    with pytest.raises(Unverified, match=r"twice|does not cover"):
        verified(engine, file.getvalue())


def test_a_directory_of_very_many_names_is_not_read(engine):
    with pytest.raises(InputError, match="far more files"):
        verified(engine, packed({f"{number:0200}": b"" for number in range(2000)}, zipfile.ZIP_STORED))


def test_only_deflate_is_inflated(engine, bundle):
    with pytest.raises(Unverified, match="other than deflate"):
        verified(engine, packed(unpacked(bundle), zipfile.ZIP_BZIP2))


class Counted(io.BytesIO):
    taken = 0

    def read(self, size=-1):
        data = super().read(size)
        self.taken += len(data)
        return data


@pytest.mark.parametrize("name", ["manifest.note", "records.jsonl", "rulebooks.jsonl", "leaves.jsonl"])
def test_a_file_that_inflates_hugely_is_refused_unread(engine, bundle, name):
    files = unpacked(bundle)
    lines = b"".join(b"%d\n" % number for number in range(400_000))
    file, keys = Counted(packed(files | {name: files[name] + lines})), keys_of(engine)
    tracemalloc.start()
    with pytest.raises(Unverified, match=name):
        verify(file, keys)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(lines) / 2
    assert file.taken < len(file.getvalue()) / 2


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("records.jsonl", b" " * (MAX_LINE_BYTES + 1), "Line 1 of records.jsonl is over 32 MiB"),
        ("rulebooks.jsonl", b" " * (MAX_LINE_BYTES + 1), "Line 1 of rulebooks.jsonl is over"),
        ("rulebooks.jsonl", b'{"tools":{"t":{"arguments":{"a":' + b"[" * 100_000, "Rulebook 1 is malformed"),
        ("records.jsonl", b'{"run":"\xff"}', "Record 1 of run batch is malformed"),
        ("leaves.jsonl", b'{"index":-1}', "Line 1 of leaves.jsonl is malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_hold_for_a_signed_bundle_too(engine, bundle, name, line, message):
    with pytest.raises(Unverified, match=message):
        verified(engine, signed_again(engine, edited(bundle, name, lambda lines: [line, *lines])))


def test_damaged_bytes_give_a_message_or_the_same_evidence(engine, bundle):
    keys, chance, refused = keys_of(engine), random.Random(1), 0
    whole = verified(engine, bundle).runs.first
    headers = [at for at in range(len(bundle)) if b"PK" in bundle[max(at - 60, 0) : at + 2]]
    for at in [*headers, *chance.sample(range(len(bundle)), 100)]:
        damaged = bytearray(bundle)
        damaged[at] ^= chance.randrange(1, 256)
        try:
            assert verify(io.BytesIO(damaged), keys).runs.first == whole
        except (Unverified, InputError):
            refused += 1
    assert refused > 300
