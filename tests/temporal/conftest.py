import pytest
from temporalio.client import Client

from tests.support import missing
from tests.temporal.dev_server import PROGRAM, dev_server
from tests.temporal.rigs import Rig


@pytest.fixture(scope="package")
def address():
    if PROGRAM is None:
        missing("Temporal's CLI is not installed: `.ci/run` installs it")
    with dev_server() as address:
        yield address


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def rig(address, tmp_path):
    rig = Rig(await Client.connect(address, identity="test"), tmp_path)
    yield rig
    rig.close()
