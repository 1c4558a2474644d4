"""Builds the sdist and its wheel, and installs the wheel outside the checkout, with no extra."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.support import BIN, ROOT, missing

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
ADAPTERS = {
    extra: extra.replace("-", "_") for extra in EXTRAS.keys() - {"server", "http", "postgres", "notify"}
}
NEEDS = {
    "server": ["runlatch", "serve", "--port", "0"],
    "http": ["runlatch", "proxy", "--listen", "0", "--", "true"],
    "postgres": ["runlatch", "runs", "--config", "postgres.yaml"],
    "notify": ["runlatch", "runs", "--config", "notify.yaml"],
    **{extra: ["python", "-c", f"import runlatch.integrations.{name}"] for extra, name in ADAPTERS.items()},
}
CONFIGS = {
    "runlatch.yaml": "tools: {}",
    "postgres.yaml": "store: postgresql://127.0.0.1:9/absent",
    "notify.yaml": f"notify: [{{webhook: 'http://127.0.0.1:9/absent', secret: whsec_{'A' * 44}}}]",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    uv = shutil.which("uv", path=f"{BIN}{os.pathsep}{os.environ['PATH']}") or missing("uv is not installed")
    made = tmp_path_factory.mktemp("outside")

    def run(*arguments):
        subprocess.run([uv, "--quiet", *arguments], cwd=made, check=True)

    run("build", "--python", sys.executable, "--out-dir", "dist", ROOT)
    run("venv", "--python", sys.executable, "env")
    run("pip", "install", "--python", "env", "-c", ROOT / "requirements.lock", *made.glob("dist/*.whl"))
    for name, text in CONFIGS.items():
        (made / name).write_text(text, encoding="utf-8")
    return made


def installed(folder, program, *arguments):
    command = [folder / "env" / "bin" / program, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, input="", timeout=60)


def test_the_wheel_has_each_file_of_the_package_and_the_licence(folder):
    with zipfile.ZipFile(*folder.glob("dist/*.whl")) as wheel:
        names = wheel.namelist()
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc")
    expected = {path.relative_to(ROOT / "src").as_posix() for path in files}
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert any(name.endswith("/LICENSE") for name in names)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["demo"], "Look around"),
        (["--help"], "evidence"),  # it loads every command's module
        (["init", "--output", "-"], "tools:"),
    ],
)
def test_the_commands_need_no_extra(folder, arguments, expected):
    done = installed(folder, "runlatch", *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    assert expected in done.stdout


@pytest.mark.parametrize("extra", sorted(EXTRAS))
def test_a_missing_extra_names_the_command_that_installs_it(folder, extra):
    done = installed(folder, *NEEDS[extra])
    assert done.stderr.endswith(f'In the clone, run: pip install ".[{extra}]"\n')
    assert done.returncode == (1 if extra in ADAPTERS else 2)
