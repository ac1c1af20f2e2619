import asyncio
import contextlib
from pathlib import Path

import pytest

from rollcage.builtins.subprocess import Subprocess
from rollcage.errors import SandboxError
from rollcage.testing import sandbox
from rollcage.testing.runtimes import RuntimeConformance


class TestSubprocess(RuntimeConformance):
    @pytest.fixture
    def runtime(self, tmp_path):
        return Subprocess(Subprocess.Config(scratch=tmp_path / "boxes"))


async def test_commands_do_not_outlive_a_killed_guest(tmp_path):
    async with sandbox(Subprocess(Subprocess.Config(scratch=tmp_path))) as box:
        status = Path(f"/proc/{int((await box.exec('sleep 600 >/dev/null 2>&1 & echo $!')).stdout)}/status")
        if not status.exists():
            pytest.skip("only Linux shows which processes are a sandbox's")
        with pytest.raises(SandboxError):
            await box.exec("kill -9 $PPID")
    async with asyncio.timeout(30):
        with contextlib.suppress(OSError):
            while "zombie" not in status.read_text():
                await asyncio.sleep(0.01)
