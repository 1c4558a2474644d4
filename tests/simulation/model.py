"""A reference model of the simulation's policy, in the plainest terms: lists and sums."""

from dataclasses import dataclass, field

HOUR, DAY = 3_600_000, 86_400_000
DEADLINE, APPROVAL_TTL = 300_000, 2 * HOUR
UNSETTLED = ("in_flight", "unknown", "partial")


def config(store, budget, cap, fact="numericSums"):
    return f"""
        store: {store}
        approval_ttl: 2h
        untrusted_calls: allow
        tools:
          pay: {{metadata: {{run_fact_numeric_keys: [amount]}}}}
          secret: {{effect: read, metadata: {{}}}}
          browse: {{effect: read}}
          send: {{retry: safe, metadata: {{}}}}
        windows: {{hourly: {{period: 1h, per: agent}}}}
        rules:
          - {{id: budget, when: run.tools.pay.{fact}.amount > {budget}, decision: require_approval}}
          - {{id: cap, when: windows.hourly.tools.pay.numericSums.amount > {cap}, decision: block}}
          - {{id: leak, when: run.tools.secret.calls > 0 and run.tools.send.calls > 0, decision: block}}
    """


@dataclass(frozen=True)
class Call:
    agent: str
    run: str
    tool: str
    invoice: int = 0
    amount: int = 0


@dataclass
class Operation:
    call: Call
    id: str
    ticket: int
    admitted_at: int
    changed_at: int
    counted_until: int  # the latest that a window may still count it
    status: str = "in_flight"
    guards: bool = True

    @property
    def counts(self):
        return self.status not in ("absent", "not_executed", "discarded")


@dataclass
class Request:
    id: str
    budget: int
    expires_at: int
    approved: bool = False


@dataclass
class Model:
    operations: list = field(default_factory=list)
    requests: dict = field(default_factory=dict)  # by call
    rejected: set = field(default_factory=set)
    suspended: set = field(default_factory=set)
    latest: int = 0  # the latest time that the clock has shown

    def is_suspended(self, call):
        return bool(self.suspended & {("agent", call.agent), ("run", call.run), ("tool", call.tool)})

    def in_run(self, run, tool):
        return [
            each for each in self.operations if (each.call.run, each.call.tool) == (run, tool) and each.counts
        ]

    def expire(self, now, run=None):
        self.requests = {
            call: request
            for call, request in self.requests.items()
            if request.expires_at > now or run not in (None, call.run)
        }

    def blocks(self, call, cap, now):
        """The reason codes that must block the call, and those that may: a window rounds its edge."""
        must = {"suspended"} if self.is_suspended(call) else set()
        if call in self.rejected:
            must.add("rejected")
        if self.in_run(call.run, {"send": "secret", "secret": "send"}.get(call.tool)):
            must.add("leak")
        if call.tool != "pay":
            return must, must
        paid = [each for each in self.operations if (each.call.agent, each.call.tool) == (call.agent, "pay")]
        for twin in paid:
            if (twin.call.invoice, twin.call.amount) == (call.invoice, call.amount):
                if twin.status in UNSETTLED:
                    must |= {"reconcile_before_retry", "outcome_unknown"}
                elif twin.status in ("present", "withheld") and twin.guards and now < twin.changed_at + DAY:
                    must |= {"reconcile_before_retry", "already_done"}
        paid = [each for each in paid if each.counts]
        if (
            call.amount + sum(each.call.amount for each in paid if each.admitted_at > self.latest - HOUR)
            > cap
        ):
            must.add("cap")
        loosely = call.amount + sum(each.call.amount for each in paid if each.counted_until > now)
        return must, must | ({"cap"} if loosely > cap else set())

    def is_over_budget(self, call, budget):
        return (
            call.tool == "pay"
            and call.amount + sum(e.call.amount for e in self.in_run(call.run, "pay")) > budget
        )

    def judge(self, call, verdict, budget, cap, now):
        """Asserts that a verdict is right, and follows it. Returns the operation, if it was admitted."""
        self.expire(now, call.run)
        must, may = self.blocks(call, cap, now)
        if verdict.decision == "block":
            codes = set(verdict.reason_codes)
            twins = {"outcome_unknown", "already_done"}  # with several twins, any one refuses
            assert must - twins <= codes <= may, (call, codes, must, may)
            return None
        assert not must, (call, must)
        request = self.requests.pop(call, None)
        is_current = request is not None and request.budget == budget
        if self.is_over_budget(call, budget) and not (is_current and request.approved):
            assert verdict.decision == "require_approval", (call, verdict)
            assert is_current == (request is not None and verdict.request == request.id)
            self.requests[call] = (
                request if is_current else Request(verdict.request, budget, now + APPROVAL_TTL)
            )
            return None
        assert verdict.passed, (call, verdict)
        self.operations.append(Operation(call, verdict.operation, verdict.seq, now, now, self._horizon()))
        return self.operations[-1]

    def move(self, operation, status, now):
        if status != operation.status:
            operation.status, operation.changed_at, operation.counted_until = status, now, self._horizon()
            operation.guards = True

    def _horizon(self):
        return self.latest + HOUR + HOUR // 60

    def settle(self, operation, report, verdict, now):
        call, was = operation.call, operation.status
        self.expire(now, call.run)
        withheld = report == "success" and self.is_suspended(call)
        assert verdict.passed != withheld, (call, verdict)
        if report == "success" and was != "present":
            hidden = "withheld" if call.tool in ("pay", "send") else "discarded"
            self.move(operation, hidden if withheld else "present" if was == "absent" else "completed", now)
        elif was == "in_flight":
            lost = "unknown" if call.tool == "pay" else "failed"
            self.move(operation, "not_executed" if report == "not_executed" else lost, now)

    def kill(self, scope, target):
        self.suspended.add((scope, target))
        self.requests = {call: each for call, each in self.requests.items() if getattr(call, scope) != target}

    def sweep(self, now):
        self.expire(now)
        for operation in self.operations:
            operation.guards = operation.guards and operation.changed_at >= now - DAY

    def facts(self, run):
        """Calls and sums of the completed calls, by tool."""
        done = {
            tool: [
                each.call.amount for each in self.in_run(run, tool) if each.status in ("completed", "present")
            ]
            for tool in ("pay", "secret", "send")
        }
        return {tool: (len(amounts), sum(amounts)) for tool, amounts in done.items() if amounts}
