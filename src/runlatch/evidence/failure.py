"""How a check fails."""

from typing import TypeVar

import msgspec

from runlatch.core.errors import RunlatchError

T = TypeVar("T")


class Unverified(RunlatchError):
    """The evidence does not prove what it claims. The text names the file, run or record."""


def fault_in(run: str, seq: int, cause: str) -> Unverified:
    return Unverified(f"Record {seq} of run {run} {cause}.")


def decoded(read: "msgspec.json.Decoder[T]", data: bytes | msgspec.Raw, place: str) -> T:
    try:
        return read.decode(data)
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError) as error:
        raise Unverified(f"{place} is malformed: {str(error)[:200]}.") from None
