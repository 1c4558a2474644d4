import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlatch.core.errors import InputError
from runlatch.replay.transcripts import read_transcripts, records
from runlatch.replay.transcripts.events import recorded_time
from tests.replay.recorded import chat, claude, codex, model_span, otlp, save, stories, tool_span, use, used

RUN = chat("a", "Payez Zoé", ("pay", {"to": "Zoé"}, "Payé"))


def read(path):
    faults = []
    return [transcript.id for transcript in read_transcripts(path, faults.append)], faults


@pytest.mark.parametrize("indent", [None, 2])
def test_a_byte_order_mark_crlf_and_empty_lines_change_nothing(tmp_path, indent):
    text = "\n\n".join(json.dumps(RUN, indent=indent, ensure_ascii=False) for _ in range(2))
    (tmp_path / "messy.json").write_text(f"\n{text}\n \n", "utf-8-sig", newline="\r\n")
    assert stories(tmp_path / "messy.json") == stories(save(tmp_path / "clean.jsonl", RUN, RUN))


def test_bad_files_are_named_and_the_rest_is_read(tmp_path):
    line = json.dumps(RUN)
    (tmp_path / "1.jsonl").write_text(f"{line}\n{line[:60]}")
    (tmp_path / "2.jsonl").write_text(f"{line[60:]}\n{line}\n")
    (tmp_path / "3.json").write_text('\n{"name": "left-pad"}')
    (tmp_path / "4.json").write_text('{\n"messages": [\n{"role": "user"}\n')
    (tmp_path / "5.jsonl").write_text(json.dumps(RUN, ensure_ascii=False), "latin-1")
    (tmp_path / "6.json").write_text("[" * 100_000)
    save(tmp_path / "7.jsonl", {"id": "b", "messages": [{"role": "assistant", "tool_calls": [{"id": "x"}]}]})
    ids, faults = read(tmp_path)
    assert ids == ["a", "a", "b"]
    assert [fault.removeprefix(f"{tmp_path}/").split(".", 1)[1][:42] for fault in faults] == [
        text[:42]
        for text in (
            "jsonl:2: the JSON is cut short. This line is left out.",
            "jsonl:1: this is not JSON (expecting value at column 1)",
            "json:2: this is no transcript of a known format",
            "json:4: the JSON is cut short.",
            "jsonl:1: the text is not UTF-8. This line is left out.",
            "json:1: the JSON is nested too deeply.",
            "jsonl:1: message 1: a tool call has no name.",
        )
    ]


def test_without_a_handler_faults_are_raised_after_the_last_run(tmp_path):
    runs = read_transcripts(save(tmp_path / "a.jsonl", {"what": 1}, RUN))
    assert next(runs).id == "a"
    with pytest.raises(InputError, match=r"a\.jsonl:1: this is no transcript"):
        next(runs)


def test_paths_that_hold_nothing_say_so(tmp_path):
    assert read(tmp_path / "absent") == ([], [f"{tmp_path}/absent: no such file or folder."])
    assert "holds no .json" in read(tmp_path)[1][0]
    (tmp_path / "empty.json").write_text("\n")
    assert read(tmp_path) == ([], [])


@pytest.mark.parametrize("indent", [None, 1])
def test_a_value_past_the_limit_is_refused(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 100)
    (tmp_path / "a.json").write_text(json.dumps(RUN, indent=indent))
    ids, [fault] = read(tmp_path)
    assert not ids
    assert "one JSON value may take" in fault


@pytest.mark.parametrize(
    "spelt",
    ["2026-01-01T01:00:00+01:00", "2026-01-01 00:00:00", 1767225600, 1767225600000, "1767225600000000000"],
)
def test_spellings_of_a_time(spelt):
    assert recorded_time(spelt) == 1767225600000


def unfolded(span):
    return {"span_id": "1", "trace_id": "t", "start_time": 5, "attributes": span}


SAMPLES = [
    [
        {
            "request": {"tools": [{"function": {"name": "f"}}], **RUN},
            "response": {"choices": [{"message": {"role": "x"}}]},
        }
    ],
    [
        claude(1, "assistant", [use("a", "f", {})]),
        claude(2, "user", [used("a", [{"type": "text", "text": "A"}])]),
    ],
    [
        {"type": "session_meta", "payload": {"id": "s", "source": "cli"}},
        codex(type="function_call", call_id="a", name="shell", arguments={"command": ["ls"]}),
        codex(type="function_call_output", call_id="a", output="A"),
    ],
    [otlp("t", "1", 1, 2, model_span("Go")), otlp("t", "2", 2, 3, tool_span("a", "f", {}, "A"))],
    [unfolded(model_span("Go")), unfolded(tool_span("a", "f", {"n": 1}, {"content": []})) | {"span_id": "2"}],
]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "user", "tool", "text", "x_call"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "role", "id"]), inner)
    ),
    max_leaves=4,
)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@settings(max_examples=600)
@given(st.sampled_from(SAMPLES), st.data())
def test_a_wrong_value_anywhere_gives_runs_or_a_message_with_its_place(tmp_path, sample, data):
    lines = json.loads(json.dumps(sample))
    for _ in range(2):
        holder, key = data.draw(st.sampled_from(list(slots(lines))))
        holder[key] = data.draw(JSON)
    ids, faults = read(save(tmp_path / "a.jsonl", *lines))
    assert all(isinstance(run_id, str) for run_id in ids)
    assert all(fault.startswith(f"{tmp_path}/a.jsonl:") for fault in faults)
