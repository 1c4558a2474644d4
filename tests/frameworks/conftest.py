import pytest

from tests.frameworks.office import Office


@pytest.fixture
def office(tmp_path):
    office = Office(tmp_path)
    with office.guard:
        yield office
