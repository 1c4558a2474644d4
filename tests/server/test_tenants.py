"""Folders of tenants, and reloads that keep the last good configuration."""

from contextlib import closing

import pytest

from runlatch.core.errors import ConfigError
from runlatch.server.settings import Settings, load_settings
from runlatch.server.tenants import Tenants


@pytest.fixture
def tenants(tmp_path):
    (tmp_path / "base.yaml").write_text("tools: {read: {effect: read}}")
    (tmp_path / "acme.yaml").write_text("tenant: acme\nextends: base.yaml")
    with closing(Tenants(Settings(tenants=str(tmp_path)))) as tenants:
        yield tenants


def settle(tenants):
    for _ in range(4):
        tenants.reload()


def tools(tenants):
    return {hosted.name: sorted(hosted.config.rulebook.tools) for hosted in tenants.all()}


def test_a_change_to_a_baseline_loads_once_it_has_stood_still(tenants, tmp_path):
    settle(tenants)
    (tmp_path / "base.yaml").write_text("tools:\n  read: {}\n")
    assert not tenants.reload()
    (tmp_path / "base.yaml").write_text("tools:\n  read: {}\n  write: {}\n")
    assert not tenants.reload() and tools(tenants) == {"acme": ["read"]}
    assert tenants.reload() and tools(tenants) == {"acme": ["read", "write"]}


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("acme.yaml", "tenant: acme\nextends: base.yaml\ntols: {}", "Did you mean 'tools'"),
        ("acme.yaml", "tenant: renamed\nextends: base.yaml", "needs a restart"),
        ("acme.yaml", "tenant: acme\nextends: base.yaml\nstore: fresh.db", "needs a restart"),
        ("base.yaml", "tools: [", "base.yaml:"),
    ],
)
def test_a_faulty_file_keeps_the_last_good_configuration(tenants, tmp_path, file, text, cause):
    before, good = tenants.get("acme"), (tmp_path / file).read_text()
    (tmp_path / file).write_text(text)
    settle(tenants)
    assert tenants.all() == [before] and tenants.is_stale(before)
    assert [cause in str(fault) for fault in tenants.faults.values()] == [True]
    (tmp_path / file).write_text(good)
    settle(tenants)
    assert tenants.all() == [before] and not tenants.faults


def test_tenants_come_and_go_without_disturbing_the_others(tenants, tmp_path):
    acme = tenants.get("acme")
    (tmp_path / "globex.yml").write_text("tenant: globex\nextends: base.yaml")
    (tmp_path / "a-copy.yaml").write_text("tenant: acme\ntools: {anything: {}}")
    settle(tenants)
    assert tools(tenants) == {"acme": ["read"], "globex": ["read"]} and tenants.get("acme") is acme
    assert tenants.get("globex").engine.tenant.store is acme.engine.tenant.store
    assert "acme.yaml is tenant acme too" in str(tenants.faults[tmp_path / "a-copy.yaml"])
    (tmp_path / "globex.yml").unlink()
    settle(tenants)
    assert tenants.all() == [acme]


def test_a_baseline_does_not_become_a_tenant_when_its_last_user_goes(tenants, tmp_path):
    (tmp_path / "acme.yaml").unlink()
    settle(tenants)
    (tmp_path / "globex.yaml").write_text("tenant: globex")
    settle(tenants)
    assert list(tools(tenants)) == ["globex"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no NAME.yaml"),
        ("store: ':memory:'", "cannot keep tokens"),
        ("store: https://a.example", "a server"),
    ],
)
def test_a_start_needs_every_tenant_to_load(tmp_path, text, cause):
    if text:
        (tmp_path / "acme.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        Tenants(Settings(tenants=str(tmp_path)))


def test_options_win_over_the_server_file_whose_paths_start_at_itself(tmp_path):
    file = tmp_path / "server.yaml"
    file.write_bytes(
        b"\xef\xbb\xbftenants: t\r\nport: 1\r\nworkers: 2\r\npublic_url: https://Guard.example/\r\n"
    )
    settings = load_settings(file, {"port": 0, "workers": None})
    assert (settings.tenants, settings.port, settings.workers) == (str(tmp_path / "t"), 0, 2)
    assert "guard.example" in settings.hosts
    assert load_settings(file, {"config": "one.yaml"}).tenants is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("worker: 2", "server.yaml:1: .*Did you mean 'workers'"),
        ("public_url: http://guard.example", "server.yaml:1: .*https://"),
        ("public_url: https://example.com/guard", "no path"),
        ("allowed_hosts: ['*.example']", "must be a name"),
        ("host: 0.0.0.0", "plain http"),
        ("tls_key: key.pem", "both"),
    ],
)
def test_a_faulty_server_file_names_its_line(tmp_path, text, cause):
    (tmp_path / "server.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_settings(tmp_path / "server.yaml", {})
