"""The decision with unconfirmed calls is never weaker than for any way that they might turn out."""

from decimal import Decimal
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from runlatch.core.decide import decide
from runlatch.core.observe import Observer
from runlatch.core.program import Program
from runlatch.core.records import Link, Outcome
from runlatch.core.rulebook import STRENGTH, Metadata, Policy, Rule, Rulebook, SequenceSpec, Tool
from runlatch.core.state import apply, new_state

PAY = Tool(
    signed=("amount",), metadata=Metadata(run_fact_arg_keys=("to",), run_fact_numeric_keys=("amount",))
)
TOOLS = {"pay": PAY, "screen": Tool(metadata=Metadata())}
PAYEES = {"var": "context.run.tools.pay.argValues.to"}


def binary(operators, operands):
    return st.builds(lambda name, a, b: {name: [a, b]}, st.sampled_from(operators), operands, operands)


facts = st.sampled_from(["pay.calls", "pay.numericSums.amount", "pay.numericMaximums.amount", "screen.calls"])
count_by_reduce = {"reduce": [PAYEES, {"+": [{"var": "accumulator"}, 1]}, 0]}
numbers = st.recursive(
    facts.map(lambda fact: {"var": f"context.run.tools.{fact}"})
    | st.integers(-3, 12)
    | st.sampled_from([{"length": PAYEES}, count_by_reduce]),
    lambda inner: binary(["+", "-", "*", "/", "min", "max"], inner),
    max_leaves=3,
)
tests = st.recursive(
    binary(["<", "<=", ">", ">=", "==", "!=", "==="], numbers)
    | numbers
    | st.just({"var": "context.sequences.screened.matched"})
    | st.builds(
        lambda name: {name: [PAYEES, {"==": [{"var": ""}, "a"]}]}, st.sampled_from(["some", "all", "none"])
    )
    | st.sampled_from([{"in": ["b", PAYEES]}, {"matches": [PAYEES, "a"]}, {"==": [PAYEES, "a"]}]),
    lambda inner: (
        binary(["and", "or"], inner)
        | inner.map(lambda test: {"!": [test]})
        | st.builds(lambda *parts: {"if": list(parts)}, inner, inner, inner)
    ),
    max_leaves=4,
)
calls = st.just(("screen", {})) | st.builds(
    lambda to, amount: ("pay", {"to": to, "amount": amount}), st.sampled_from("ab"), st.integers(-4, 9)
)
histories = st.lists(st.tuples(calls, st.sampled_from(["completed", "in_flight", "failed"])), max_size=5)


def program_of(rules=(), default="allow"):
    policy = Policy(id="p", version="1", hash="h", rules=tuple(rules), default_decision=default)
    sequences = {"screened": SequenceSpec(steps=("screen", "pay"))}
    return Program(Rulebook(tools=TOOLS, policies=(policy,), sequences=sequences))


LENIENT = program_of()


def judged(program, state, call, number):
    seen = Observer(program, bytes(32)).call(*call, None, None, False)
    seen.call.operation = f"op{number}"
    return decide(program, state, seen, 1)[0]


def state_after(program, history):
    state = new_state("run", program.run_sequences)
    for number, (call, status) in enumerate(history):
        apply(state, Link("run", state.seq + 1, "", 1, judged(LENIENT, state, call, number)), "")
        if status != "in_flight":
            event = "succeeded" if status == "completed" else "failed"
            outcome = Outcome(operation=f"op{number}", event=event, status=status, ticket=state.seq)
            apply(state, Link("run", state.seq + 1, "", 1, outcome), "")
    return state


@settings(max_examples=1500)
@given(tests, st.sampled_from(["allow", "warn", "require_approval"]), st.booleans(), histories, calls)
def test_never_weaker_than_brute_force(test, decision, default_blocks, history, proposed):
    rule = Rule(id="r", when=test, decision=decision, gate="tool_call")
    program = program_of([rule], "block" if default_blocks else "allow")
    bounded = judged(program, state_after(program, history), proposed, "new").decision
    choices = [[True] if status == "completed" else [True, False] for _, status in history]
    for happened in product(*choices):
        world = [(call, "completed") for (call, _), did in zip(history, happened, strict=True) if did]
        exact = judged(program, state_after(program, world), proposed, "new").decision
        assert STRENGTH[bounded] >= STRENGTH[exact]


@given(st.lists(st.decimals(0, 1000, places=2), min_size=1, max_size=30))
def test_sums_are_exact(amounts):
    history = [(("pay", {"to": "a", "amount": float(amount)}), "completed") for amount in amounts]
    tally = state_after(LENIENT, history).facts()["tools"]["pay"]
    assert tally["numericSums"]["amount"] == sum(amounts, Decimal(0))
    assert tally["numericMaximums"]["amount"] == max(amounts)


def test_one_large_payment_in_flight_does_not_hide_many_small_ones():
    total, largest = (
        {"var": f"context.run.tools.pay.{m}.amount"} for m in ("numericSums", "numericMaximums")
    )
    program = program_of(
        [Rule(id="r", when={"and": [{">=": [total, 4000]}, {"<=": [largest, 500]}]}, decision="block")]
    )
    small = ("pay", {"to": "a", "amount": 450})
    history = [(("pay", {"to": "a", "amount": 600}), "in_flight")] + [(small, "in_flight")] * 8
    assert judged(program, state_after(program, history), small, "new").decision == "block"
