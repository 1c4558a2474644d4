"""`mcp wrap` and `mcp unwrap`."""

import json
import re
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlatch.config.load import load_config
from runlatch.core.errors import InputError
from runlatch.integrations.mcp import jsonc
from runlatch.integrations.mcp.wrapping import is_wrapped, unwrap_file, variables_of, wrap_file
from tests.mcp.rigs import Piped, codes_of, configure
from tests.support import BIN, runlatch

CONFIG = Path("/etc/runlatch.yaml")
EDITOR = """\ufeff{
\t// Für die Arbeit
\t"inputs": [{"id": "token", "ratio": 1.10}],
\t"servers": {
\t\t"git": {
\t\t\t"command": "uvx", /* fast */
\t\t\t"args": [
\t\t\t\t"mcp-server-git", // the server
\t\t\t\t"--", "--was",
\t\t\t],
\t\t\t"env": {"URL": "https://example.com//x"},
\t\t},
\t\t"bare": {"command": "server"},
\t\t"empty": {"args": [], "command": "server"},
\t\t"remote": {"type": "http", "url": "https://example.com/mcp", "headers": {"Key": "${input:token}"}},
\t\t"noted": {"type": "http", "url": "https://example.com/mcp", "headers": {
\t\t\t// Mine
\t\t\t"Key":"a"}},
\t\t"untyped": {"serverUrl": "https://example.com/mcp"},
\t\t"old": {"type": "sse", "url": "https://example.com/sse"},
\t\t"signed": {"url": "https://example.com/mcp", "oauth": {}},
\t}
}
""".replace("\n", "\r\n")
CODEX = """model = "any" # mine

[mcp_servers.git]
command = "uvx"  # fast
args = ["mcp-server-git", '--repository', "."]

[mcp_servers.git.env]
A = "b"

[mcp_servers.bare]
command = "server"

# A remote one
[mcp_servers.remote]
url = "https://example.com/mcp"  # production

# The rest
[projects."/home/me"]
trust_level = "trusted"
"""


@pytest.fixture(autouse=True)
def as_the_command(monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(BIN / "runlatch")])


def test_unwrapping_gives_back_every_byte(tmp_path):
    (real := tmp_path / "real.json").write_bytes(EDITOR.encode())
    real.chmod(0o600)
    (file := tmp_path / "mcp.json").symlink_to(real)
    lines = wrap_file(file, CONFIG, "editor")
    wrapped = real.read_bytes()
    servers = jsonc.parse(wrapped.decode()).value["servers"]
    assert [name for name in servers if not is_wrapped(servers[name])] == ["old", "signed"]
    assert [line.partition(":")[0] for line in lines if "NOT guarded" in line] == ["old", "signed"]
    assert servers["git"]["args"][-5:] == ["--", "uvx", "mcp-server-git", "--", "--was"]
    assert servers["remote"]["env"] == {"RUNLATCH_HEADER_Key": "${input:token}"}
    assert b"// the server" in wrapped

    assert "git: already guarded" in wrap_file(file, CONFIG, None)
    assert real.read_bytes() == wrapped
    unwrap_file(file)
    assert (real.read_bytes().decode(), real.stat().st_mode & 0o777, file.is_symlink()) == (
        EDITOR,
        0o600,
        True,
    )


def test_toml_keeps_its_comments(tmp_path):
    (file := tmp_path / "config.toml").write_text(CODEX)
    wrap_file(file, CONFIG, None)
    assert all(map(is_wrapped, tomllib.loads(file.read_text())["mcp_servers"].values()))
    assert "]\n\n# The rest\n[projects" in file.read_text()
    unwrap_file(file)
    assert file.read_text() == CODEX


URL = 'url = "https://a.example/mcp"'
TOML_LAYOUTS = [
    f'[mcp_servers.x]\n{URL} # one\nheaders = {{ A = "b" }} # two',
    f'[mcp_servers.x]\n{URL}\n# one\n[mcp_servers.x.headers] # two\n# three\nA = "b" # four',
    f'[mcp_servers.x]\ntype = "http" # one\n{URL} # two\ntools.x.enabled = true',
    f"[mcp_servers.x]\n{URL}\n[mcp_servers.x.tools.a] # one\nenabled = true",
    f"[mcp_servers]\nx.{URL} # one",
    f'[mcp_servers]\nx.{URL}\nx.type = "http"',
    f'[mcp_servers]\nx = {{ {URL}, headers = {{ A = "b" }} }} # one',
    '[mcp_servers]\nx.command = "server" # one\ny = { command = "server" }',
    '[mcp_servers.x.env]\nA = "b"\n[elsewhere]\n[mcp_servers.x]\ncommand = "server" # one',
]


@pytest.mark.parametrize("layout", TOML_LAYOUTS)
@pytest.mark.parametrize("rest", ["", "\n", "\n\n# next\n[other]\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_toml_layout_keeps_its_values_and_comments(tmp_path, layout, rest, newline):
    before = (layout + rest).replace("\n", newline)
    (file := tmp_path / "config.toml").write_bytes(before.encode())
    wrap_file(file, CONFIG, None)
    assert is_wrapped(tomllib.loads(file.read_text())["mcp_servers"]["x"])
    unwrap_file(file)
    assert tomllib.loads(file.read_text()) == tomllib.loads(before)
    assert sorted(re.findall(r"# \w+", file.read_text())) == sorted(re.findall(r"# \w+", before))


@pytest.mark.parametrize(
    ("entry", "is_guarded"),
    [
        ({"url": "http://mcp.example:3000/mcp", "headers": {"Key": "a"}}, False),
        ({"url": "HTTP://ann:a@mcp.example/mcp"}, False),
        ({"url": "http://mcp.example/mcp"}, True),
        ({"url": "http://localhost:3000/mcp", "headers": {"Key": "a"}}, True),
        ({"url": "http://[::1]/mcp", "headers": {"Key": "a"}}, True),
    ],
)
def test_an_entry_that_the_proxy_would_refuse_is_left(tmp_path, entry, is_guarded):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"servers": {"a": entry}}))
    assert ("NOT guarded" not in wrap_file(file, CONFIG, None)[0]) == is_guarded
    assert is_wrapped(json.loads(file.read_text())["servers"]["a"]) == is_guarded


text = st.text(st.characters(codec="utf-8"), max_size=6)
entries = st.fixed_dictionaries(
    {"command": st.sampled_from(["npx", "C:\\é.exe"])},
    optional={"args": st.lists(text | st.just("--")), "env": st.dictionaries(text, text)},
) | st.fixed_dictionaries(
    {"url": st.just("https://example.com/mcp")},
    optional={
        "type": st.just("streamable-http"),
        "headers": st.dictionaries(text | st.sampled_from(["--", "--was"]), text),
        "timeout": st.just(5),
    },
)
shuffled = entries.flatmap(lambda entry: st.permutations(list(entry.items()))).map(dict)


@given(st.dictionaries(text.filter(lambda name: name != "--"), shuffled, min_size=1), st.booleans())
def test_nothing_is_lost_even_where_the_client_rewrites_the_file(tmp_path_factory, servers, sort_keys):
    file, settings = (
        tmp_path_factory.getbasetemp() / "claude.json",
        {"projects": {"/p": {"mcpServers": servers}}},
    )
    file.write_text(json.dumps(settings, indent=2))
    wrap_file(file, CONFIG, None)
    wrapped = json.loads(file.read_bytes())
    assert all(map(is_wrapped, wrapped["projects"]["/p"]["mcpServers"].values()))
    file.write_text(json.dumps(wrapped, sort_keys=sort_keys))
    unwrap_file(file)
    assert json.loads(file.read_bytes()) == settings


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"mcpServers": {"a" 1}}', r"mcp.json:2: .*Expecting ':'"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', "given twice"),
        (b'{"mcpServers": {}}', "lists no MCP server"),
        (b"", "not JSON"),
        (b"[" * 5000, "Nested"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b'{"mcpServers": {"git": {}}}', "no server gti. Did you mean 'git'"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_a_bad_file_is_left_alone(tmp_path, content, cause):
    (file := tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        wrap_file(file, CONFIG, None, ["gti"])
    assert file.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        (".mcp.json", '{"mcpServers": {"a": {"command": "cat"}}}', '{"HOOK": "${HOOK}"}'),
        ("mcp.json", '{"servers": {"a": {"command": "cat"}}}', '{"HOOK": "${env:HOOK}"}'),
        ("config.toml", '[mcp_servers.a]\ncommand = "cat"\n', 'env_vars = ["HOOK"]'),
        ("config.toml", '[mcp_servers.a]\ncommand = "cat"\nenv_vars = ["HOOK"]\n', "a: guarded"),
    ],
)
def test_the_variables_that_the_client_must_pass_are_named(tmp_path, monkeypatch, name, content, advice):
    monkeypatch.setenv("HOOK", "https://hooks.example/secret")
    configure(tmp_path, "notify: [{slack: '${HOOK}'}]  # not ${PWD}\nkey_file: ${HOME}/a.key")
    (file := tmp_path / name).write_text(content)
    config = load_config(tmp_path / "runlatch.yaml")
    line = wrap_file(file, config.files[0], None, (), variables_of(config))[0]
    assert line.endswith(advice)
    assert "hooks.example" not in line + file.read_text()
    assert "but not with" in wrap_file(file, CONFIG, None)[0]


def test_a_servers_token_is_such_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNLATCH_TOKEN", "made-up")
    configure(tmp_path, "store: https://guard.example")
    assert variables_of(load_config(tmp_path / "runlatch.yaml")) == ["RUNLATCH_TOKEN"]


def test_a_wrapped_server_is_guarded_from_any_folder(tmp_path):
    configure(tmp_path, "tools: {read: {effect: read}}")
    (file := tmp_path / ".mcp.json").write_text('{"mcpServers": {"a": {"command": "cat", "args": []}}}')
    assert runlatch("mcp", "wrap", ".mcp.json", cwd=tmp_path).stdout.startswith("a: guarded\n")
    entry = json.loads(file.read_text())["mcpServers"]["a"]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with closing(Piped([entry["command"], *entry["args"]], elsewhere)) as client:
        assert codes_of(client.result_of("tools/call", name="other")) == ["undeclared_tool"]
