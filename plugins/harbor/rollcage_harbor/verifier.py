"""Running a step's tests, and reading what they say."""

import json
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

import rollcage as rc
from rollcage.errors import RewardError
from rollcage_harbor import shell, variables
from rollcage_harbor.schema import Healthcheck

LOGS = "/logs/verifier"
MAX_REWARD_BYTES = 1 << 20

Rewards = dict[str, float]


class Verdict(NamedTuple):
    rewards: Rewards
    output: str


class Verifier(BaseModel, frozen=True):
    tests: list[Path]
    """Uploaded to `/tests`, one over the other. Empty where the grader's image has them."""
    seconds: float
    user: str | None
    env: dict[str, str]
    grader: rc.SandboxSpec | None
    healthcheck: Healthcheck | None
    """The grader's."""

    async def run(self, sandbox: rc.Sandbox, allowed: Mapping[str, str]) -> Verdict:
        """Raises `RewardError` unless the tests leave a reward."""
        await shell.wait_until_healthy(sandbox, self.healthcheck, self.user)
        for folder in self.tests:
            await sandbox.upload(folder, "/tests", user=shell.root(sandbox))
        await self._clear(sandbox)
        log, env = f"{LOGS}/test-stdout.txt", variables.resolved(self.env, allowed)
        ran = await shell.run(sandbox, f"/tests/test.sh >{log} 2>&1", user=self.user, env=env, timeout=self.seconds)
        output = ran.output or (await shell.as_root(sandbox, f"tail -c {shell.TAIL} {log}")).output
        try:
            if ran.timed_out:
                raise ValueError(f"took more than {self.seconds:g} s (verifier.timeout_sec)")
            return Verdict(await _read(sandbox), output)
        except (ValueError, OSError, RecursionError) as error:
            raise RewardError(f"the tests {error}." + (output and f" Their output ends:\n{output}")) from None

    async def _clear(self, sandbox: rc.Sandbox) -> None:
        """An empty folder for the reward, which only the verifier's user can write to."""
        owner = shlex.quote(self.user or sandbox.user or "0")
        commands = [f"mkdir -p {LOGS}", f"chmod 755 {LOGS}", *([f"chown {owner} {LOGS}"] if sandbox.has_users else [])]
        commands += [f"rm -rf {LOGS}/reward.*", "chmod -R a+rX /tests", "chmod a+x /tests/test.sh"]
        # The folder itself cannot be removed where it is a volume.
        if not (ran := await shell.as_root(sandbox, f"rm -rf {LOGS} 2>/dev/null; {' && '.join(commands)}")).ok:
            raise RewardError(f"the tests could not be put in place: {ran.output}")


async def _read(sandbox: rc.Sandbox) -> Rewards:
    for name in ("reward.json", "reward.txt"):
        try:
            data = await sandbox.read_bytes(f"{LOGS}/{name}", user=shell.root(sandbox), limit=MAX_REWARD_BYTES)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise ValueError(f"left a {name} that cannot be read: {error.strerror}") from None
        return parse(name, data.decode("utf-8-sig", "replace"))
    raise ValueError(f"wrote neither reward.txt nor reward.json in {LOGS}")


def parse(name: str, text: str) -> Rewards:
    """Raises `ValueError`."""
    try:
        given = json.loads(text) if name.endswith(".json") else float(text)
        rewards = given if isinstance(given, dict) else {"reward": given}
        if rewards and all(map(math.isfinite, rewards.values())):
            return {key: float(value) for key, value in rewards.items()}
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError(f"wrote {text.strip()[:200]!r} to {name}, which must hold finite numbers")


def headline(rewards: Rewards) -> float:
    return rewards.get("reward", math.fsum(rewards.values()) / len(rewards))
