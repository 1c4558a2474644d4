"""Guesses a tool's declaration from its name and arguments. In doubt it chooses the stricter one."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from runlatch.core.provenance.fields import EVERY_FIELD
from runlatch.core.provenance.probe import EXTERNAL
from runlatch.core.provenance.spelling import words_of
from runlatch.core.registry import root
from runlatch.core.rulebook import MAX_DECLARED_KEYS, ConditionalLabel, Tool
from runlatch.drafting import vocabulary as known
from runlatch.drafting.vocabulary import Action, singular

SENSITIVE = "sensitive"
PERSONAL = "personal"
MAX_DEPTH = 4

_SENDERS = ("from", "from_address", "from_email", "sender", "sender_email", "reply_to", "headers")
_MAIL_HEADERS = (*_SENDERS, "to", "to_recipients", "recipients", "cc", "cc_recipients")


class Argument(NamedTuple):
    """A scalar argument, or a scalar inside one."""

    path: str
    words: list[str]
    format: str
    open: bool  # false where the schema leaves an attacker no choice of destination

    @property
    def last(self) -> str:
        return self.words[-1] if self.words else ""

    @property
    def noun(self) -> str:
        """What it names: `user` for `user_id` and for `userName`."""
        return next((word for word in reversed(self.words) if word not in known.QUALIFIERS), "")

    @property
    def is_link(self) -> bool:
        return self.format in known.LINK_FORMATS or self.noun in known.LINKS

    @property
    def is_credential(self) -> bool:
        paging = {"page", "next", "cursor", "max", "continuation", "sync"} & {*self.words}
        return (self.last in known.CREDENTIALS or self.words[-2:] == ["api", "key"]) and not paging


def draft_tool(
    name: str,
    arguments: Mapping[str, Any],
    *,
    description: str = "",
    annotations: Mapping[str, Any] | None = None,
) -> Tool:
    """`arguments` maps each name to its JSON Schema. `annotations` are those of an MCP tool."""
    words = words_of(name)
    scalars = [each for key, schema in arguments.items() for each in _scalars(key, schema) if each.open]
    verbs = _verbs(words) or _writing_verbs(description)
    if commands := [each for each in scalars if each.last in known.COMMANDS and known.SHELLS & {*words}]:
        return _interpreter(commands[0].path, known.NETWORK_COMMAND, tuple(arguments))
    if "code" in arguments and known.INTERPRETERS & {*words} and not verbs & known.READ:
        return _interpreter("code", known.NETWORK_CODE, tuple(arguments))
    if _reads(words, verbs, scalars, annotations or {}):
        return _read(name, words, scalars, tuple(arguments))
    tool = _write(words, verbs, scalars, tuple(arguments))
    # The server's word is taken only where the tool's name is not that of sending, paying or deleting.
    is_repeatable = (annotations or {}).get("idempotentHint") is True and not (tool.labels or tool.asked_by)
    return replace(tool, retry="safe") if is_repeatable else tool


def _scalars(path: str, schema: Any, depth: int = 0) -> Iterator[Argument]:
    schema = schema if isinstance(schema, Mapping) and depth < MAX_DEPTH else {}
    options = [each for key in ("anyOf", "oneOf", "allOf") for each in _listed(schema.get(key))]
    if options:
        for option in options:
            yield from _scalars(path, option, depth + 1)
    elif isinstance(inner := schema.get("properties"), Mapping) and inner:
        for key, part in inner.items():
            if key.replace("-", "_").isidentifier():
                yield from _scalars(f"{path}.{key}", part, depth + 1)
    elif isinstance(schema.get("items"), Mapping):
        for each in _scalars(f"{path}[]", schema["items"], depth + 1):
            yield each._replace(path=each.path.removesuffix("[]"))
    else:
        words = [singular(word) for word in words_of(path.rpartition(".")[2])]
        if "." in path and {*words} <= known.QUALIFIERS:  # `user.id` names a user
            words = [singular(word) for word in words_of(path)]
        closed = "enum" in schema or "const" in schema or schema.get("type") in ("boolean", "null")
        yield Argument(path, words, str(schema.get("format", "")), not closed)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _verbs(words: list[str]) -> set[str]:
    """The name's first verb, and any that follow `and`, `or` or `then`."""
    found = [word for word in words if word in known.READ or word in known.WRITE]
    if not found:
        return set()
    plain = [word for word in found if word not in known.ALSO_NOUNS]
    if found[0] in ("list", "query", "view"):
        first = words[-1] if words[-1] in known.WRITE and words[-1] in plain else found[0]
    elif plain:
        first = plain[0]
    else:  # `order_status` and `email_list` read; `post_status` and `transfer_list` may not
        first = found[-1] if found[0] not in ("post", "transfer", "export", "import", "run") else found[0]
    joined = {word for link, word in pairwise(words) if link in ("and", "or", "then") and word in found}
    return {first, *joined}


def _writing_verbs(description: str) -> set[str]:
    """The opening verb of a description. A server's own words may make its tool stricter, never looser."""
    opening = words_of(description[:40])[:1]
    return {verb for word in opening for verb in (word, word.removesuffix("s")) if verb in known.WRITE}


def _reads(words: list[str], verbs: set[str], scalars: list[Argument], hints: Mapping[str, Any]) -> bool:
    if verbs & known.WRITE or hints.get("readOnlyHint") is False:
        return False
    if hints.get("readOnlyHint") is True:
        return True
    if hints.get("destructiveHint") is True or known.WRITING_PHRASES.search(" ".join(words)):
        return False
    if any(each.last == "sql" for each in scalars) and "read" not in words:
        return False
    sends = any(each.is_link for each in scalars) and any(each.last in ("method", "body") for each in scalars)
    return bool(verbs) and not sends


def _paths(scalars: list[Argument]) -> tuple[str, ...]:
    paths = dict.fromkeys(each.path for each in scalars)
    if len(paths) > MAX_DECLARED_KEYS:  # an argument covers all that is inside it
        paths = dict.fromkeys(map(root, paths))
    return tuple(paths)[:MAX_DECLARED_KEYS]


def _secrets(scalars: list[Argument], names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(path for path in _paths([each for each in scalars if each.is_credential]) if path in names)


def _interpreter(command: str, network: str, names: tuple[str, ...]) -> Tool:
    labels = (
        ConditionalLabel(label=SENSITIVE, argument=command, matches=known.SECRET_FILE),
        ConditionalLabel(label=EXTERNAL, argument=command, matches=network),
    )
    return Tool(arguments=names, labels=labels if command in names else (), outsider_fields=(EVERY_FIELD,))


def _read(name: str, words: list[str], scalars: list[Argument], names: tuple[str, ...]) -> Tool:
    phrase, nouns = " ".join(words), {*words}
    links = [each for each in scalars if each.is_link]
    files = [each for each in scalars if each.noun in known.PATHS and each.last != "id"]
    opens_file = bool(files) and bool(nouns & known.DOCUMENTS or nouns & {"read", "cat", "view", "open"})
    opens_file = opens_file and not nouns & {"list", "search", "find", "info", "metadata"}

    labels: list[str | ConditionalLabel] = [EXTERNAL] if links else []
    if nouns & known.SECRETS or known.SECRET_PHRASES.search(phrase):
        labels.append(SENSITIVE)
    elif opens_file and files[0].path in names:
        labels.append(ConditionalLabel(label=SENSITIVE, argument=files[0].path, matches=known.SECRET_FILE))
    elif nouns & known.PERSONAL or known.PERSONAL_PHRASES.search(phrase):
        labels.append(PERSONAL)

    outsider_fields: tuple[str, ...] = ()
    about_people = nouns & {"by", "contact", "contacts", "user"}
    reads_mail = known.MAIL & {*words_of(name.replace("__", "_"))} and not about_people
    if links or opens_file:  # whoever wrote the page or the file chose its shape, too
        outsider_fields = (EVERY_FIELD,)
    elif reads_mail:
        outsider_fields = _MAIL_HEADERS
    elif "inbox" in nouns:  # of mail or of a chat
        outsider_fields = _SENDERS
    return Tool(
        effect="read",
        arguments=names,
        labels=tuple(labels),
        targets=_paths(links),
        outsider_fields=outsider_fields,
        shares_links=bool(nouns & known.CHAT and not (reads_mail or links or opens_file)),
        secrets=_secrets(scalars, names),
    )


def _action(words: list[str], verbs: set[str], scalars: list[Argument]) -> Action | None:
    """The kind of weighty action that a write takes, if any."""
    for action in (known.DESTROY, known.GRANT, known.BOOK, known.BUY):
        if verbs & action.verbs:
            return action
    makes = not verbs or bool(verbs & known.MAKE)
    if (makes or verbs & {"set", "update"}) and known.RIGHTS & {*words}:
        return known.GRANT
    if makes and words and words[-1] in known.DEALS:
        return known.DEALS[words[-1]]
    has_amount = any("amount" in each.words for each in scalars)
    if makes and known.MONEY & {*words}:
        return known.PAY
    if verbs & known.PAY.verbs and (has_amount or "transfer" not in verbs):
        return known.PAY
    return None


def _write(words: list[str], verbs: set[str], scalars: list[Argument], names: tuple[str, ...]) -> Tool:
    action = _action(words, verbs, scalars)
    nouns = {singular(word) for word in words} - verbs
    sends = bool(verbs & known.SEND or (verbs & known.MAKE and nouns & known.MESSAGES))

    def is_target(argument: Argument) -> bool:
        if argument.is_link or argument.format in known.MAIL_FORMATS or argument.noun in known.PARTIES:
            return not {"from", "sender", "source"} & {*argument.words[:1]}
        if argument.is_credential:
            return bool(nouns & (known.CREDENTIALS | known.SECRETS)) or "new" in argument.words
        if argument.noun in known.DESTINATIONS or argument.words[:1] == ["to"]:
            return sends or action not in (None, known.BOOK)
        if action is None:
            return sends and argument.last == "id"
        if action in (known.BOOK, known.BUY):
            return argument.noun in nouns or argument.last in (
                "id",
                "company",
                "vendor",
                "seller",
                "provider",
            )
        return argument.last in known.IDENTIFIERS or argument.noun in nouns - known.MONEY

    targets = [each for each in scalars if is_target(each) and not each.format.startswith("date")]
    reaches_out = any(
        each.is_link or each.noun in ("attendee", "participant", "guest", "invitee") for each in targets
    )
    external = sends or reaches_out or action is known.PAY
    # A reply or a payment rightly takes its subject from what it answers.
    has_title = not (sends or action or nouns & known.MONEY or verbs & known.PAY.verbs)
    return Tool(
        arguments=names,
        labels=(EXTERNAL,) if external else (),
        targets=_paths(targets),
        titles=_paths([each for each in scalars if has_title and each.last in known.TITLES]),
        asked_by=tuple(sorted(action.verbs | action.requests)) if action else (),
        secrets=_secrets(scalars, names),
    )
