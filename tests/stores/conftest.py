import uuid

import pytest

from tests.postgres import Postgres, database
from tests.support import make_guard

CONFIG = """
    tools:
      read: {effect: read, trusted: true}
      inbox: {effect: read}
      mail: {targets: [to]}
      pay: {metadata: {run_fact_numeric_keys: [amount]}}
      wire: {metadata: {run_fact_numeric_keys: [amount]}}
    windows:
      daily: {period: 24h, per: agent}
      hourly: {period: 1h, per: tenant}
    rules:
      - {id: run-cap, when: run.tools.pay.numericSums.amount >= 4000, decision: require_approval}
      - {id: daily-cap, when: windows.daily.tools.wire.numericSums.amount > 2000, decision: block}
      - {id: hourly-cap, when: windows.hourly.tools.wire.calls > 1000, decision: block}
"""


@pytest.fixture(scope="session")
def url():
    """One database, on which each test has a tenant of its own."""
    return database()


@pytest.fixture(scope="session")
def own_server():
    """For the tests that stop it. They start it again."""
    with Postgres() as server:
        yield server


@pytest.fixture
def guard_on(tmp_path):
    """Makes guards that share a tenant and a key, as several hosts would."""
    tenant, guards = f"t{uuid.uuid4().hex}", []

    def make(store, clock=None, config=CONFIG):
        guards.append(make_guard(tmp_path, f"    tenant: {tenant}\n    store: {store}{config}", clock))
        return guards[-1]

    yield make
    for guard in guards:
        guard.close()
