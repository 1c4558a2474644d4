"""Where the demo plays: the real guard on a store in a folder, and tools that count what they do."""

from collections import Counter
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from runlatch.config.load import load_config
from runlatch.config.settings import Config
from runlatch.core.errors import InputError
from runlatch.engine.local import LocalEngine
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import AlreadyDone, ApprovalRequired, Refused
from runlatch.sdk.run import Run


class Heading(NamedTuple):
    text: str
    compares: bool = True  # whether its rows have the two columns


class Row(NamedTuple):
    """Calls, with what the same rules say of each on its own, and what the guard did."""

    text: str
    alone: str
    guarded: str
    refusal: Refused | None = None


class Note(NamedTuple):
    text: str
    tone: str = "dim"


Event = Heading | Row | Note


class Bank:
    """It takes every payment that reaches it, and can lose its reply."""

    def __init__(self) -> None:
        self.payments: list[str] = []

    def pay(self, invoice: str, amount: int) -> dict[str, str]:
        self.payments.append(invoice)
        return self._receipt(invoice)

    def pay_and_lose_the_reply(self, invoice: str, amount: int) -> dict[str, str]:
        self.pay(invoice, amount)
        raise TimeoutError

    def look_up(self, arguments: dict[str, Any], operation: str) -> Any:
        invoice = arguments["invoice"]
        return ("present", self._receipt(invoice)) if invoice in self.payments else "absent"

    def _receipt(self, invoice: str) -> dict[str, str]:
        return {"payment_id": f"pay-{self.payments.index(invoice) + 1}"}


def _done(**_: Any) -> str:
    return "done"


def _attempt(
    run: Run, tool: str, arguments: dict[str, Any], function: Callable[..., Any]
) -> tuple[str, Refused | None]:
    try:
        run.call(tool, arguments, function)
    except AlreadyDone as refusal:
        return "already done", refusal
    except Refused as refusal:
        return "held" if isinstance(refusal, ApprovalRequired) else "blocked", refusal
    except TimeoutError:
        return "unknown", None
    return "allowed", None


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder, self.config, self.bank = folder, folder / "runlatch.yaml", Bank()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise InputError(f"{folder} is not empty. The demo needs a new folder.")
            self.config.write_bytes(files(__package__).joinpath("runlatch.yaml").read_bytes())
        except OSError as error:
            raise InputError(f"{folder} cannot hold the demo: {error.strerror}.") from None
        config = load_config(self.config)
        self.guard = Guard(LocalEngine(config))
        self._forgetful = Guard(LocalEngine(Config(rulebook=config.rulebook, store=":memory:")))

    def calls(
        self,
        text: str,
        run: Run,
        tool: str,
        each: Sequence[dict[str, Any]] = ({},),
        function: Callable[..., Any] = _done,
    ) -> Row:
        """Makes each call twice: as the only call of a new run, with no effect, and for real."""
        alone = [_attempt(self._forgetful.run(), tool, arguments, _done)[0] for arguments in each]
        guarded = [_attempt(run, tool, arguments, function) for arguments in each]
        return Row(text, _summary(alone), _summary([word for word, _ in guarded]), guarded[-1][1])

    def close(self) -> None:
        self.guard.close()
        self._forgetful.close()


def _summary(words: list[str]) -> str:
    return words[0] if len(words) == 1 else ", ".join(f"{word} x{n}" for word, n in Counter(words).items())
