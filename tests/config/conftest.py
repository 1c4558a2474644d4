from textwrap import dedent

import pytest

from runlatch.config.load import load_config
from runlatch.core.errors import ConfigError


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a `runlatch.yaml` beside other files, where `base_yaml` stands for `base.yaml`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUNLATCH_CONFIG", raising=False)
    monkeypatch.delenv("RUNLATCH_TOKEN", raising=False)

    def load(text, **others):
        for name, content in {"runlatch_yaml": text, **others}.items():
            (tmp_path / name.replace("_", ".")).write_text(dedent(content).lstrip("\n"), encoding="utf-8")
        return load_config()

    return load


@pytest.fixture
def faults(load):
    def faults(text, **others):
        with pytest.raises(ConfigError) as raised:
            load(text, **others)
        return list(raised.value.faults)

    return faults
