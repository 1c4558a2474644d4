import pytest

from tests.hooks.project import Project


@pytest.fixture
def make(tmp_path):
    made = []

    def make(name="a user's project", **options):
        made.append(Project(tmp_path / name, **options))
        return made[-1]

    yield make
    for project in made:
        project.close()


@pytest.fixture
def project(make):
    return make()


@pytest.fixture(scope="module")
def _one_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    yield project
    project.close()


@pytest.fixture
def session(_one_project, request):
    """A new session in a project that many tests share."""
    _one_project.session = f"session-{abs(hash(request.node.name))}"
    return _one_project
