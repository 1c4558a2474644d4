"""Plays an agent that drives mcp-server-git through the proxy, in a repository of its own.

Needs git, and: pip install mcp mcp-server-git
"""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters


async def main(folder: Path) -> None:
    repo, config = folder / "repo", str(shutil.copy(Path(__file__).with_name("runlatch.yaml"), folder))
    subprocess.run(["git", "init", "--quiet", repo], check=True)
    arguments = ["proxy", "--config", config, "--wait", "0", "--", "mcp-server-git"]

    async with Client(StdioServerParameters(command="runlatch", args=arguments)) as client:

        async def call(tool: str, **given: object) -> dict:
            result = await client.call_tool(tool, {"repo_path": str(repo), **given})
            print(f"{tool}: {result.content[0].text}", flush=True)
            return (result.meta or {}).get("runlatch/decision", {})

        for number in (1, 2, 3):
            (repo / "notes.txt").write_text(f"Draft {number}\n")
            await call("git_add", files=["notes.txt"])
            decision = await call("git_commit", message=f"Draft {number}")

        approve = ["runlatch", "approve", decision["request"], "--as", "alice"]
        subprocess.run(approve, env={**os.environ, "RUNLATCH_CONFIG": config}, check=True)
        await call("git_commit", message="Draft 3")

        for name in ("one", "two", "three", "four"):
            await call("git_create_branch", branch_name=name)


with tempfile.TemporaryDirectory() as temporary:
    asyncio.run(main(Path(temporary)))
