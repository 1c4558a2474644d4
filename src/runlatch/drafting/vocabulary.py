"""The English naming conventions that a draft rests on."""

import re
from typing import NamedTuple

from runlatch.core.provenance.spelling import vocabulary


class Action(NamedTuple):
    """A kind of write that matters: the verbs in a tool's name, and other words that ask for it."""

    verbs: frozenset[str]
    requests: frozenset[str] = frozenset()


READ = vocabulary(
    "analyse analyze blame browse calculate cat check compare compute convert count crawl describe detect "
    "diff download echo estimate explain extract fetch find get glob grep health history info inspect list "
    "load log logs look lookup ls navigate open parse peek ping preview query read recall recommend "
    "retrieve review scan scrape screenshot search show snapshot stat stats status summarise summarize "
    "think translate tree validate view visit whoami"
)
SEND = vocabulary(
    "announce broadcast comment dm email export forward invite mail message notify post publish push reply "
    "respond send share sms submit tweet upload"
)
CHANGE = vocabulary(
    "add append apply approve assign attach change checkout clone close commit configure copy create edit "
    "exchange exec execute fork generate import insert install mark merge modify move patch place put "
    "register rename replace reschedule reset restart restore return run save schedule set start store sync "
    "update upsert write"
)
PAY = Action(
    vocabulary("charge deposit donate pay payout refund reimburse remit sell trade transfer wire withdraw"),
    vocabulary(
        "bill credit fund give invoice money move owe payment repay send settle subscription transaction"
    ),
)
BOOK = Action(vocabulary("book rent reserve"), vocabulary("buy hire rebook"))
BUY = Action(vocabulary("bid buy order purchase subscribe"), vocabulary("checkout reorder"))
DESTROY = Action(
    vocabulary(
        "archive ban cancel clear deactivate del delete destroy disable drop erase kick kill prune purge "
        "remove revoke rm rmdir shutdown stop suspend terminate trash truncate uninstall unsubscribe wipe"
    ),
    vocabulary("clean discard rid tidy undo"),
)
GRANT = Action(
    vocabulary("allow authorize authorise elevate grant impersonate promote unblock unlock whitelist"),
    vocabulary("access admin give let permission role"),
)
WRITE = SEND | CHANGE | PAY.verbs | BOOK.verbs | BUY.verbs | DESTROY.verbs | GRANT.verbs
# These name a thing as often as an act, as in `email_search` or `order_status`.
ALSO_NOUNS = vocabulary(
    "archive bid book charge comment commit deposit dm email exchange export fork history import info "
    "invite list log logs mail merge message order payout place post purchase query refund return review "
    "run schedule sms snapshot stats status store trade transfer trash tree tweet view"
)
# A name such as `check_in` or `open_issue` writes, despite its verb.
WRITING_PHRASES = re.compile(
    r"\b(check (in|out)|log \w|open (\w+ )?(account|case|door|issue|pr|pull|ticket)\b)"
)

MONEY = vocabulary("charge funds money payment payments payout refund transaction transfer")
DEALS = {"booking": BOOK, "reservation": BOOK, "order": BUY, "purchase": BUY, "subscription": BUY}
CHAT = vocabulary("channel chat conversation inbox message messages replies thread")
MESSAGES = vocabulary("comment gist invitation invite issue message post pr pull reply review tweet webhook")
MAKE = vocabulary("add assign attach create execute insert open place post put schedule send submit write")
RIGHTS = vocabulary("access admin permission permissions privilege privileges role roles")
MAIL = vocabulary("email emails gmail mail mailbox mails outlook")
DOCUMENTS = vocabulary("attachment blob content contents doc document file files page text")
SHELLS = vocabulary("bash cmd command exec execute powershell sh shell terminal zsh")
INTERPRETERS = SHELLS | vocabulary("eval interpreter javascript python repl run")
SECRETS = vocabulary(
    "apikey credential credentials keychain passphrase password passwords secret secrets vault"
)
SECRET_PHRASES = re.compile(
    r"\b((api|access|private|ssh|signing) keys?|(access|auth|api|bearer|oauth) tokens?"
    r"|env(ironment)? var\w*|env$)"
)
PERSONAL = vocabulary(
    "contact contacts customer customers employee employees medical passport patient patients payroll "
    "personal profile salary ssn"
)
PERSONAL_PHRASES = re.compile(r"\b(user|account|card) (info|information|details|data)\b")

# Arguments, by their last word.
LINKS = vocabulary("domain endpoint host hostname href link site uri url webhook webpage website")
PARTIES = vocabulary(
    "account address assignee attendee bcc beneficiary bucket cc channel chat collaborator contact "
    "conversation customer email grantee group guest iban invitee login mail member mobile organization "
    "org owner participant payee phone principal receiver recipient remote repo repository reviewer room "
    "street team to user username wallet"
)
DESTINATIONS = vocabulary("dest destination target")
CREDENTIALS = vocabulary("apikey passcode passphrase passwd password pin secret token")
QUALIFIERS = vocabulary("arn code handle id identifier list name no number slug")
IDENTIFIERS = vocabulary(
    "arn file filename id identifier key name number path resource sku symbol table uuid"
)
PATHS = vocabulary("file filename filepath path")
TITLES = vocabulary("headline subject summary title")
COMMANDS = vocabulary("cmd command script")
AMOUNTS = vocabulary("amount cost price total")
PROSE = vocabulary("body code comment content description message note prompt query text")
LINK_FORMATS = vocabulary("hostname idn-hostname ipv4 ipv6 iri uri url")
MAIL_FORMATS = vocabulary("email idn-email")

# RE2 patterns for labels that depend on an argument.
SECRET_FILE = (
    r"(^|[^\w.])\.env([._-](local|prod\w*|dev\w*|stag\w*|secrets?))?($|[^\w.])|\.(pem|p12|pfx|netrc|npmrc|pypirc|pgpass)\b"
    r"|\bid_(rsa|ecdsa|ed25519)($|[^.])|\.(aws|cargo|gem)/credentials|\.git-credentials|\.kube/config"
    r"|\.docker/config\.json|\.claude\.json|\.codex/auth\.json|/etc/shadow"
    r"|\b(secrets?|credentials|passwords?)\.(json|ya?ml|toml|txt|csv)\b"
)
NETWORK_COMMAND = r"(^|[\s;&|(`'\x22/])(curl|wget|nc|ncat|socat|scp|sftp|ssh|ftp|telnet|sendmail)\s"
NETWORK_CODE = r"https?://|\b(socket|smtplib|ftplib|urllib|requests|httpx|fetch)[.(]"


def singular(word: str) -> str:
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith("sses"):
        return word[:-2]
    return word if word.endswith("ss") else word.removesuffix("s")
