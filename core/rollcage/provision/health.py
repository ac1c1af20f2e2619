"""Whether a sandbox can still give a true result, and if it cannot, whose fault that is."""

from rollcage.contracts import Runtime
from rollcage.deadlines import Deadline
from rollcage.errors import Blame, SandboxError, describe
from rollcage.sandbox.link import Link
from rollcage.tasks.spec import SandboxSpec

INQUIRY_SECONDS = 30  # for the engine to answer a question about a box
HOARD = 10 << 30  # bytes; a box that holds this much, or half of a full disk, is the one that filled it


async def diagnose(runtime: Runtime, name: str, symptom: str) -> tuple[str, Blame]:
    """The cause of a box's end, as its engine knows it. Unless that lies outside the box, it is the agent's."""
    try:
        async with Deadline(INQUIRY_SECONDS):
            cause = await runtime.cause_of_death(name)
    except TimeoutError:
        return f"{symptom} (its engine does not answer either)", "infrastructure"
    except Exception as error:
        return f"{symptom} ({describe(error)})", "infrastructure"
    return f"{symptom} ({cause})" if cause else symptom, "agent"


class SandboxHealth:
    """The health of one sandbox: whether it lives, and whether the disk that it shares with others has had room."""

    def __init__(self, runtime: Runtime, name: str, link: Link, spec: SandboxSpec) -> None:
        self._runtime = runtime
        self._name = name
        self._link = link
        has_own_disk = spec.disk_mb or "remote" in runtime.capabilities
        self._shares_disk = not has_own_disk or "one_disk" in runtime.capabilities
        self._earlier_reports = link.disk_full_reports

    async def ping(self) -> None:
        """Return once the sandbox has answered. Raises `SandboxError`."""
        await self._link.ping()

    async def check(self) -> None:
        """Raise `SandboxError` if the sandbox has died, or if a write in it may have failed for want of room."""
        if self._shares_disk and self._link.disk_full_reports > self._earlier_reports:
            raise await self._full_disk()
        await self._link.settled()

    async def _full_disk(self) -> SandboxError:
        try:
            async with Deadline(INQUIRY_SECONDS):
                used = await self._runtime.disk_used(self._name) or 0
        except (TimeoutError, SandboxError):
            used = 0
        if used > min(HOARD, self._link.disk_bytes / 2):
            return SandboxError(f"it filled the disk that sandboxes share, with {used >> 20:,} MiB", blame="agent")
        return SandboxError("the disk that sandboxes share was full", blame="infrastructure")
