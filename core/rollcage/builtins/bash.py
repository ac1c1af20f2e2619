"""The `bash` harness: the chat loop on the host, with a shell and an editor that act in the sandbox."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import Field

import rollcage as rc
from rollcage.builtins.chat import ChatHarness
from rollcage.contracts import Settings

_BASH_OR_SH = 'exec 2>&1; command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'


class BashHarness(ChatHarness):
    class Config(Settings):
        timeout: float = Field(default=180, gt=0, lt=1e9)
        """Seconds for one command."""
        max_output: int = Field(default=30_000, gt=0, le=900_000)
        """Bytes of a command's output that the model is shown."""

    config: Config
    needs_sandbox = True

    def tools(self) -> Sequence[Callable[..., Any]]:
        return [self.bash, self.edit]

    async def bash(self, command: str, sandbox: rc.Sandbox) -> str:
        """Run a command in a new shell, in the work folder. Files and background processes last between calls."""
        timeout, cap = self.config.timeout, self.config.max_output
        result = await sandbox.exec(["sh", "-c", _BASH_OR_SH, command], timeout=timeout, max_output=cap)
        remarks = [f"[output cut at {cap} bytes]"] if result.truncated else []
        if result.timed_out:
            remarks.append(f"[killed after {timeout:g} s]")
        elif result.exit_code:
            remarks.append(f"[exit code {result.exit_code}]")
        return "\n".join(filter(None, [result.stdout + result.stderr, *remarks])) or "[no output]"

    async def edit(self, path: str, new: str, sandbox: rc.Sandbox, old: str = "") -> str:
        """Replace `old`, which must occur exactly once in the file, with `new`. Without `old`, write the whole file."""
        content = new.encode()
        if old:
            before = await sandbox.read_bytes(path, limit=16 << 20)
            if (count := before.count(old.encode())) != 1:
                raise ValueError(f"`old` occurs {count} times in {path}, and must occur once")
            content = before.replace(old.encode(), content)
        await sandbox.write(path, content)
        return f"Wrote {path}."
