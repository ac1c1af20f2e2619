"""Gemini CLI, which speaks the Agent Client Protocol itself. Files in a home folder of its own configure it."""

import math
from pathlib import Path

from pydantic import Field, PositiveInt

from rollcage.contracts import Seat
from rollcage.records import Json, dumps
from rollcage_acp import TOOL_SERVER, AcpHarness, Launch
from rollcage_kits import NpmKit, NpmVersion

_LOCK = Path(__file__).with_name("package-lock.json")
# These need tools that Google runs outside the sandbox, or a user who answers.
_NEVER = ("google_web_search", "web_fetch", "ask_user")
# It takes every model to have this window, and compacts at a share of it.
_ASSUMED_WINDOW = 1_048_576
_COMPACT_AT = 0.5
_SETTINGS = {
    "general": {
        "enableAutoUpdate": False,
        "enableAutoUpdateNotification": False,
        "plan": {"enabled": False},  # a plan waits for a user's approval
        "maxAttempts": 1,  # Rollcage has the retries
    },
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "advanced": {"ignoreLocalEnv": True},
    # The default format would replace a word such as `@pytest.fixture` in the system prompt with an error.
    "context": {"importFormat": "flat"},
}


class GeminiCli(AcpHarness):
    """A harness whose agent is Gemini CLI."""

    class Config(AcpHarness.Config):
        version: NpmVersion = "0.72.0"
        """Of `@google/gemini-cli`."""
        disabled_tools: list[str] = Field(default_factory=list)
        """Names as the model sees them."""
        context_tokens: PositiveInt = _ASSUMED_WINDOW
        """The model's context window, at half of which Gemini CLI compacts the history of the user's earlier turns."""

    config: Config

    def kit(self) -> NpmKit:
        return NpmKit(NpmKit.Config(packages={"@google/gemini-cli": self.config.version}, lock=_LOCK))

    async def launch(self, seat: Seat, home: str) -> Launch:
        assert seat.sandbox
        assert seat.kit
        gateway = await seat.doors.gateway()
        settings = await self._settings(seat)
        await seat.sandbox.write(f"{home}/.gemini/settings.json", dumps(settings))
        if seat.system_prompt:
            await seat.sandbox.write(f"{home}/.gemini/GEMINI.md", seat.system_prompt)
        env = {
            "GEMINI_API_KEY": gateway.token,
            "GOOGLE_GEMINI_BASE_URL": gateway.url,
            "GEMINI_CLI_HOME": home,
            "GEMINI_CLI_NO_RELAUNCH": "1",
        }
        # With a model named, it makes no call to choose one.
        options = ["--acp", "--yolo", f"--model={seat.model}", f"--allowed-mcp-server-names={TOOL_SERVER}"]
        return Launch(
            [*seat.kit.argv, f"{NpmKit.commands(seat.kit)}/gemini", *options],
            env,
            tools_in_session=False,
            system_prompt_in_session=False,
            escape=_escape,
        )

    async def _settings(self, seat: Seat) -> Json:
        config = self.config
        patience = math.ceil(config.silence_seconds * 1000)
        model = {
            "skipNextSpeakerCheck": True,
            "disableLoopDetection": True,  # which asks the model on the side
            "requestTimeoutMs": patience,
            "compressionThreshold": _COMPACT_AT * config.context_tokens / _ASSUMED_WINDOW,
        }
        settings: Json = {
            **_SETTINGS,
            "model": model,
            "tools": {"exclude": [*_NEVER, *config.disabled_tools], "disableLLMCorrection": True},
        }
        if tools := await seat.doors.tools():
            headers = {"Authorization": f"Bearer {tools.token}"}
            settings["mcpServers"] = {TOOL_SERVER: {"httpUrl": tools.url, "headers": headers, "timeout": patience}}
        return settings


def _escape(blocks: list[Json]) -> list[Json]:
    """A prompt that begins with `/` or `$` could be taken for a command, which only text before it prevents."""
    text = "".join(block.get("text", "") for block in blocks)
    if text.lstrip().startswith(("/", "$")):
        return [{"type": "text", "text": "Message:\n"}, *blocks]
    return blocks
