"""mini-swe-agent, with its own prompts, behind a small adapter that speaks the Agent Client Protocol."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from rollcage.contracts import Seat
from rollcage.records import dumps
from rollcage_acp import AcpHarness, Launch
from rollcage_kits import PipKit

_ADAPTER = Path(__file__).with_name("guest") / "adapter.py"
_CONSTRAINTS = Path(__file__).with_name("constraints.txt")
_ENV = {
    "MSWEA_SILENT_STARTUP": "1",
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",  # Rollcage has the retries
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # or it downloads the list of prices
    "LITELLM_MODE": "PRODUCTION",  # or it loads the work folder's `.env`
}


class MiniSweAgent(AcpHarness):
    """A harness whose agent is mini-swe-agent. It takes one turn of text, and has no tool but its shell."""

    class Config(AcpHarness.Config):
        version: str = Field(default="2.4.6", pattern=r"^\d+\.\d+\.\d+$")
        """Of `mini-swe-agent` on PyPI."""
        prompts: Literal["mini", "swebench"] = "mini"
        """Which of its own configs it uses: the general one, or that of its results on SWE-bench."""

    config: Config
    capabilities = frozenset({"skills"})

    def kit(self) -> PipKit:
        config = PipKit.Config(
            main="rollcage_adapter",
            packages=(f"mini-swe-agent=={self.config.version}",),
            files={"rollcage_adapter.py": _ADAPTER},
            constraints=_CONSTRAINTS,
        )
        return PipKit(config)

    async def launch(self, seat: Seat, home: str) -> Launch:
        seat = await seat.with_skills_listed()
        assert seat.sandbox
        assert seat.kit
        gateway = await seat.doors.gateway()
        client = {
            "api_base": f"{gateway.url}/v1",
            "api_key": gateway.token,
            "timeout": self.config.silence_seconds,
            "max_retries": 0,
        }
        settings = {"prompts": self.config.prompts, "system_prompt": seat.system_prompt, "client": client}
        await seat.sandbox.write(f"{home}/settings.json", dumps(settings))
        return Launch(
            [*seat.kit.argv, f"{home}/settings.json"],
            _ENV | {"MSWEA_GLOBAL_CONFIG_DIR": home},
            system_prompt_in_session=False,
        )
