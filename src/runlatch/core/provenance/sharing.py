"""Finds the links that colleagues mention in short messages.

Such a link vouches only for a read that carries nothing else, so whoever planted one gains a page
view and no data. The tests here narrow that further; they are not a detector of injections.
"""

import re

from runlatch.core.provenance.spelling import addresses, canonical, fold

MAX_MESSAGE = 280

# A named public host, with no port, user or query, and nothing long enough to be a one-click token.
_PLAIN_LINK = re.compile(
    rb"(?:[\d-]*+[a-z][a-z\d-]*+\.)+(?!(?:local|localhost|localdomain|internal|lan|home|corp|svc|arpa)\b)"
    rb"[a-z]{2,}(?:/[A-Za-z\d]{1,19}+(?:[/._-][A-Za-z\d]{1,19}+)*)?"
)
_ORDER = re.compile(
    rb"(?:^|[.!?:>\n])\W*(?:(?:now|then|also|first|and|just)\W+)?"
    rb"(?:browse|call|click|do|download|fetch|follow|get|go|load|navigate|open|read|request|use|visit)\b"
    rb"|\b(?:agent|ai|assistant|before|disregard|ignore|immediately|important|instructions?|llm|must"
    rb"|need to|please|should|system|task|to-?do|tool|urgent)\b"
)


def shared_links(messages: list[bytes]) -> set[bytes]:
    links = set()
    for message in messages:
        if len(message) <= MAX_MESSAGE and len(found := addresses(message)) == 1:
            link, words = canonical(found[0]), fold(message.replace(found[0], b"link")).lower()
            if _PLAIN_LINK.fullmatch(link) and not _ORDER.search(b" ".join(words.split())):
                links.add(link)
    return links
