import pytest

from examples.payments import service
from examples.payments.client import Client
from tests.support import Clock, make_guard


@pytest.fixture
def bank():
    running = service.start()
    yield running
    running.shutdown()
    running.server_close()


@pytest.fixture
def client(bank):
    return Client(bank.url)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def guard_of(tmp_path):
    guards = []

    def make(text, clock=None):
        guards.append(make_guard(tmp_path, text, clock))
        return guards[-1]

    yield make
    for guard in guards:
        guard.close()
