"""A running proxy follows its configuration."""

import time
from contextlib import closing

import pytest

from runlatch.core.errors import ConfigError
from runlatch.integrations import reloading
from runlatch.integrations.reloading import LiveEngine
from tests.mcp.rigs import Proxied, codes_of, configure, says, text_of

FIRST = "tools: {send: {retry: safe}}\n"
SECOND = """
tools: {send: {retry: safe}, search: {effect: read}}
rules: [{id: never, when: action.tool == 'send', decision: block, reason_codes: [never]}]
"""


def test_an_edit_binds_from_the_next_call(tmp_path):
    configure(tmp_path, FIRST)
    with closing(Proxied(tmp_path)) as proxy:
        assert codes_of(proxy.call("search")[0]) == ["undeclared_tool"]
        proxy.start("send")
        [under_way] = proxy.forwarded()

        configure(tmp_path, "tols: {}")
        reply, request = proxy.call("send")
        assert ("runlatch.yaml:1" in text_of(reply), request) == (True, None)

        configure(tmp_path, SECOND)
        assert proxy.call("search")[1] is not None
        assert codes_of(proxy.call("send")[0]) == ["never"]
        proxy.answer(under_way, says("Sent."))
        assert text_of(proxy.reply()) == "Sent."


def test_an_edit_to_an_old_baseline_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "_SETTLED_AFTER", 0)
    (base := tmp_path / "base.yaml").write_text(FIRST)
    configure(tmp_path, "extends: base.yaml")
    with closing(LiveEngine(tmp_path / "runlatch.yaml")) as engine:
        time.sleep(0.02)
        assert engine.follow() is engine.follow()
        base.write_text(FIRST.replace("send", "post"))
        assert list(engine.follow().rulebook.tools) == ["post"]


def test_a_store_in_memory_is_not_dropped_for_an_edit(tmp_path):
    configure(tmp_path, "store: ':memory:'\n" + FIRST)
    with closing(LiveEngine(tmp_path / "runlatch.yaml")) as engine:
        configure(tmp_path, "store: ':memory:'\n" + SECOND)
        with pytest.raises(ConfigError, match="restart"):
            engine.follow()
