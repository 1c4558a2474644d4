import pytest

from tests.provenance.recorded import Run


@pytest.fixture
def run():
    return Run()
