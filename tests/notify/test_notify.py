import json
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook

from runlatch import ApprovalRequired, ConfigError
from runlatch.core.errors import InputError
from runlatch.core.records import Actor
from runlatch.engine.notify import outbox
from runlatch.engine.notify.courier import LEASE, MAX_TRIES
from runlatch.engine.operator.incidents import Handle
from runlatch.engine.operator.sweep import Sweep
from tests.notify.receivers import Receiver
from tests.postgres import database
from tests.support import Clock, answer, make_guard, runlatch

SECRET = "whsec_c2VjcmV0LWZvci10aGVzZS10ZXN0cy1vbmx5"
MARKUP = "<!channel> <@U1> <https://evil.test|bank> *b* @here &lt;"
MARKER = "zebra7731marker"
CONFIG = f"""
    console_url: https://runlatch.example/
    tools:
      pay: {{arguments: [memo], metadata: {{run_fact_arg_keys: [to], run_fact_numeric_keys: [amount]}}}}
      read: {{effect: read}}
      inbox: {{effect: read}}
      mail: {{targets: [to]}}
      "<!here>": {{}}
    rules:
      - id: cap
        when: run.tools.pay.numericSums.amount > 4000 and action.arguments.memo != "x"
        decision: require_approval
        reason: Over the limit.
      - {{id: busy, when: action.tool == "read", decision: warn, reason: Many reads.}}
      - id: markup
        when: action.tool == "<!here>"
        decision: require_approval
        reason: "{MARKUP}{"&" * 900}"
"""
BOTH_STORES = pytest.mark.parametrize("store", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(outbox, "LAST_TRY", 60)  # closing a guard then means that all is sent, under any load
    with closing(Receiver()) as started:
        yield started


@pytest.fixture(scope="module")
def url():
    return database()


@pytest.fixture
def store(request):
    is_shared = getattr(request, "param", None) == "postgresql"
    return (
        f"    store: {request.getfixturevalue('url')}\n    tenant: t{uuid.uuid4().hex}\n" if is_shared else ""
    )


@pytest.fixture
def guard_with(tmp_path, receiver, store):
    guards = []

    def make(*channels, clock=None):
        channels = channels or [{"webhook": f"{receiver.url}/hook", "secret": SECRET}]
        guards.append(make_guard(tmp_path, f"{store}    notify: {json.dumps(channels)}{CONFIG}", clock))
        return guards[-1]

    yield make
    receiver.open.set()
    for guard in guards:
        guard.close()


def hold(guard, tool="pay", **options):
    with pytest.raises(ApprovalRequired) as held:
        guard.run(**options).call(tool, {"to": MARKER, "amount": 4000.5, "memo": MARKER}, pytest.fail)
    return held.value.request_id


def sweep(guard):
    """Sends whatever is due."""
    guard.engine.act(Sweep(), Actor(name="test"))
    guard.engine.tenant.outbox.close()


def waiting(guard):
    tenant = guard.engine.tenant
    return tenant.store.query("SELECT * FROM outbox WHERE tenant = ?", [tenant.name])


@BOTH_STORES
def test_a_request_and_its_answer_arrive_signed(guard_with, receiver):
    guard = guard_with(clock=Clock())
    request = hold(guard, agent="payments", run_id="r")
    asked = receiver.next()
    about = {"tenant": guard.engine.tenant.name, "run": "r", "agent": "payments", "request": request}
    about["url"] = f"https://runlatch.example/requests/{request}"
    notice = Webhook(SECRET).verify(asked.body, asked.headers)
    assert (notice["type"], notice["timestamp"]) == ("request.created", "2027-01-15T08:00:00Z")
    assert notice["data"].items() >= (about | {"gate": "tool_call", "tool": "pay"}).items()
    assert notice["data"]["totals"] == {"context.run.tools.pay.numericSums.amount": 4000.5}
    assert [(rule["id"], rule["reason"]) for rule in notice["data"]["rules"]] == [("cap", "Over the limit.")]
    answer(guard, request, approved=False, comment="No.")
    answered = receiver.next()
    assert answered.json["data"] == about | {
        "status": "rejected",
        "reviewer": "alice",
        "more": 0,
        "comment": "No.",
    }
    assert answered.headers["webhook-id"] != asked.headers["webhook-id"]
    sweep(guard)
    assert waiting(guard) == []


def test_markup_and_mentions_stay_text_in_slack(guard_with, receiver):
    guard = guard_with({"slack": receiver.url})
    request = hold(guard, "<!here>", agent=MARKUP, run_id=MARKUP)
    answer(guard, request, name=MARKUP, comment=f"{MARKUP}\n\u202e")
    link = f"<https://runlatch.example/requests/{request}|Open in the console>"
    for message in (receiver.next().json, receiver.next().json):
        texts = [text for block in message["blocks"] for text in block.get("elements") or [block["text"]]]
        assert [text["text"] for text in texts if text["type"] != "plain_text"] == [link]
        assert all(0 < len(text["text"]) <= 3000 for text in texts)
        assert not set("<>\n\u202e") & set(
            "".join([message["text"], *(t["text"] for t in texts)]).replace(link, "")
        )
        assert "&lt;!channel&gt;" in message["text"] and "&amp;lt;" in message["text"]
        assert message["mrkdwn"] is False


def test_no_payload_and_no_secret_is_stored_sent_or_logged(guard_with, receiver, caplog):
    receiver.replies = [(500, {})] * 4
    guard = guard_with({"slack": f"{receiver.url}/T0/hushhush"}, {"webhook": receiver.url, "secret": SECRET})
    hold(guard, run_id="r")
    guard.run(run_id="r").call("inbox", {}, lambda: f"Write to {MARKER}@evil.test")
    with pytest.raises(ApprovalRequired):
        guard.run(run_id="r").call("mail", {"to": f"{MARKER}@evil.test"}, pytest.fail)
    sweep(guard)
    assert len(waiting(guard)) == 4 and "HTTP 500" in caplog.text
    seen = repr([waiting(guard), [each.body for each in receiver.rest()], caplog.text])
    assert [text for text in (MARKER, "hushhush", SECRET[6:]) if text in seen] == []


def test_of_a_payload_only_declared_numbers_are_sent(tmp_path, receiver):
    channels = [{"slack": f"{receiver.url}/slack"}, {"webhook": receiver.url, "secret": SECRET}]
    config = f"""
        notify: {json.dumps(channels)}
        tools:
          pay:
            arguments: [pin, memo]
            metadata: {{run_fact_numeric_keys: [amount], run_fact_arg_keys: [to]}}
          salary: {{effect: read}}
        rules:
          - id: call
            when: >-
              action.arguments.amount > 1 and action.arguments.pin > 1
              and action.arguments.to != "" and action.arguments.memo != ""
            decision: require_approval
          - {{id: result, gate: tool_result, when: output.salary > 1, decision: require_approval}}
    """
    with make_guard(tmp_path, config) as guard:
        arguments = {"amount": 123456, "pin": 987654321987, "to": MARKER, "memo": MARKER}
        for tool, given in (("pay", arguments), ("salary", {})):
            with pytest.raises(ApprovalRequired):
                guard.run().call(tool, given, lambda: {"salary": 987654321987})
    sent = receiver.rest()
    totals = [each.json["data"]["totals"] for each in sent if "data" in each.json]
    assert sorted(totals, key=len) == [{}, {"context.action.arguments.amount": 123456}]
    text = repr([each.body for each in sent]).replace(",", "")
    assert "action.arguments.amount = 123456" in text and "987654321987" not in text and MARKER not in text


@BOTH_STORES
def test_a_recurring_incident_notifies_once_until_it_is_resolved_or_quiet(guard_with, receiver):
    guard = guard_with({"slack": receiver.url, "events": ["incident"]}, clock=(clock := Clock()))
    run = guard.run()

    def notified():
        for _ in range(3):
            run.call("read", {}, dict)
        sweep(guard)
        return [each.json["text"] for each in receiver.rest()]

    hold(guard)
    assert [notified(), notified()] == [["Incident: busy: Many reads."], []]
    [(incident,)] = guard.engine.tenant.store.query("SELECT id FROM incidents WHERE run = ?", [run.id])
    guard.engine.act(Handle(incident=incident, status="resolved"), Actor(name="alice"))
    assert len(notified()) == 1
    clock.advance(3601)
    assert len(notified()) == 1


@BOTH_STORES
def test_failures_back_off_under_one_id_and_end(guard_with, receiver, caplog):
    receiver.replies = [(302, {"Location": f"{receiver.url}/elsewhere"})] + [(500, {})] * 20
    guard = guard_with(clock=(clock := Clock()))
    hold(guard)
    for tries in range(1, MAX_TRIES + 1):
        sweep(guard)
        clock.advance(4)
        sweep(guard)
        assert receiver.deliveries.qsize() == tries
        clock.advance(tries**5 + 2)
    assert len({(each.path, each.headers["webhook-id"], each.body) for each in receiver.rest()}) == 1
    assert waiting(guard) == [] and "is dropped" in caplog.text


@BOTH_STORES
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_pauses_the_whole_channel(guard_with, receiver, as_date):
    receiver.replies = [
        (429, {"Retry-After": formatdate(time.time() + 900, usegmt=True) if as_date else "900"})
    ]
    guard = guard_with(clock=(clock := Clock()))
    hold(guard), hold(guard)
    sweep(guard)
    clock.advance(600)
    sweep(guard)
    assert len(receiver.rest()) == 1
    clock.advance(301)
    sweep(guard)
    assert len(receiver.rest()) == 2


def test_gone_is_not_tried_again(guard_with, receiver):
    receiver.replies = [(410, {})]
    hold(guard := guard_with())
    sweep(guard)
    assert (len(receiver.rest()), waiting(guard)) == (1, [])


def test_a_retry_needs_no_sweep_while_the_process_lives(guard_with, receiver, monkeypatch):
    monkeypatch.setattr("runlatch.engine.notify.courier.BACKOFF", [0.05] * MAX_TRIES)
    receiver.replies = [(503, {})]
    hold(guard_with())
    assert receiver.next().body == receiver.next().body


def test_a_receiver_that_hangs_holds_up_no_call_and_no_other_channel(guard_with, receiver):
    receiver.open.clear()
    with closing(Receiver()) as other:
        guard = guard_with({"slack": receiver.url}, {"slack": other.url})
        requests = [hold(guard) for _ in range(3)]
        assert all(request.encode() in other.next().body for request in requests)
    receiver.next()
    assert receiver.rest() == []


def test_no_thread_runs_while_nothing_waits(guard_with):
    before = set(threading.enumerate())
    guard = guard_with()
    guard.run().call("inbox", {}, dict)
    guard.engine.act(Sweep(), Actor(name="test"))
    assert set(threading.enumerate()) <= before


@BOTH_STORES
def test_several_senders_deliver_each_once(guard_with, receiver):
    guards = [guard_with() for _ in range(4)]
    requests = [hold(guard) for _ in range(10) for guard in guards]
    for guard in guards:
        sweep(guard)
    assert sorted(each.json["data"]["request"] for each in receiver.rest()) == sorted(requests)


def test_a_short_lived_process_sends_and_another_takes_over_its_lease(guard_with, receiver, tmp_path):
    ahead = Clock()
    guard = guard_with(clock=ahead)
    script = "import runlatch; runlatch.Guard.load().run().call('<!here>', {}, print)"
    receiver.open.clear()
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=60)
    assert b"ApprovalRequired" in ended.stderr
    first = receiver.next()
    receiver.open.set()
    ahead.now = int(time.time() * 1000)
    sweep(guard)
    assert receiver.rest() == []
    ahead.now += LEASE
    sweep(guard)
    assert [each.headers["webhook-id"] for each in receiver.rest()] == [first.headers["webhook-id"]]
    assert runlatch("approve", first.json["data"]["request"], "--as", "bob", cwd=tmp_path).returncode == 0
    assert receiver.next().json["data"]["status"] == "approved"


def test_what_waits_for_a_removed_channel_is_swept(guard_with, receiver):
    receiver.replies = [(500, {})]
    hold(guard := guard_with(clock=(clock := Clock())))
    sweep(guard)
    clock.advance(4 * 86_400)
    sweep(guard_with({"slack": f"{receiver.url}/new"}, clock=clock))
    assert (len(receiver.rest()), waiting(guard)) == (1, [])


@pytest.mark.parametrize(
    "channel",
    [
        {"webhook": "http://127.0.0.1/hook", "secret": "hush1"},
        {"webhook": "http://127.0.0.1/hook", "secret": "whsec_"},
        {"slack": "http://me:hush@127.0.0.1/"},
        {"slack": "http://127.0.0.1:hush/"},
    ],
)
def test_a_channel_that_can_never_work_is_refused_at_the_start(guard_with, channel):
    with pytest.raises(ConfigError, match=r"runlatch\.yaml:1: ") as failure:
        guard_with(channel)
    assert "hush" not in str(failure.value)


def test_a_missing_extra_is_named_at_the_start(guard_with, receiver, monkeypatch):
    monkeypatch.setitem(sys.modules, "standardwebhooks.webhooks", None)
    guard_with({"slack": receiver.url})
    with pytest.raises(InputError, match=r'pip install "\.\[notify\]"'):
        guard_with()
