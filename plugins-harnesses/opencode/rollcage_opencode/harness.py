"""opencode, which speaks the Agent Client Protocol itself. Files in a folder of its own configure it."""

import math
import re
from pathlib import Path

from pydantic import Field, PositiveInt

from rollcage.contracts import Endpoint, Seat
from rollcage.records import Json, dumps
from rollcage_acp import TOOL_SERVER, AcpHarness, Launch
from rollcage_kits import NpmKit, NpmVersion

_LOCK = Path(__file__).with_name("package-lock.json")
_PLUGIN = Path(__file__).with_name("plugin.js")
_RIPGREP_VERSION = "1.18.0"
# npm installs several builds of 250 MB. The one that stays is for glibc, and for any processor of the architecture.
_OTHER_BUILDS = tuple(
    f"@opencode/cli-linux-{build}/bin/opencode" for build in ("x64", "x64-musl", "x64-baseline-musl", "arm64-musl")
)
# These need a service outside the sandbox, or a user who answers.
_NEVER = ("websearch", "question")
_ENV = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
}
# opencode keeps its files where these say, which is in the scratch folder. Its commands get the image's values back.
_FOLDERS = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
# The package's own command is a stub until its install script has run, so this starts the native file.
# Its tools `grep` and `glob` would download ripgrep, unless they find it in its cache.
_START = f"""
for name in {" ".join(_FOLDERS)}; do eval "export IMAGE_$name=\\"\\$$name\\" $name=\\"\\$1\\""; done
mkdir "$1/opencode/bin" && ln -s "$0"/@vscode/ripgrep-linux-*/bin/rg "$1/opencode/bin/rg" || exit
exec "$0"/@opencode/cli-linux-*/bin/opencode acp
"""
# A prompt such as `/compact` would be taken for a command, so each gets a mark that the plugin removes.
_MARK = "#rollcage"
_SETTINGS = {
    "agents": {"title": {"disabled": True}, "summary": {"disabled": True}},
    "permissions": [{"action": "*", "resource": "*", "effect": "allow"}],
    "update": "disable",
    "share": "disabled",
    "snapshots": False,
}


class Opencode(AcpHarness):
    """A harness whose agent is opencode."""

    class Config(AcpHarness.Config):
        version: NpmVersion = "2.2.5"
        """Of `@opencode/cli`."""
        disabled_tools: list[str] = Field(default_factory=list)
        """Names as the model sees them."""
        context_tokens: PositiveInt = 128_000
        """The model's context window, near the end of which opencode compacts its history."""

    config: Config

    def kit(self) -> NpmKit:
        packages = {"@opencode/cli": self.config.version, "@vscode/ripgrep": _RIPGREP_VERSION}
        return NpmKit(NpmKit.Config(packages=packages, omit=_OTHER_BUILDS, lock=_LOCK))

    async def launch(self, seat: Seat, home: str) -> Launch:
        assert seat.sandbox
        assert seat.kit
        settings: Json = {
            **_SETTINGS,
            "model": f"rollcage/{seat.model}",
            "providers": {"rollcage": self._provider(seat.model, await seat.doors.gateway())},
        }
        if tools := await seat.doors.tools():
            settings["mcp"] = {"servers": {TOOL_SERVER: self._server(tools)}}
        log = f"{home}/opencode/log/opencode.log"
        plugin = f"{home}/opencode/plugins/rollcage"
        await seat.sandbox.upload(_PLUGIN, f"{plugin}/index.js")
        await seat.sandbox.write(f"{plugin}/settings.json", dumps(self._plugin_settings(seat, log)))
        if seat.system_prompt:
            await seat.sandbox.write(f"{home}/opencode/AGENTS.md", seat.system_prompt)
        return Launch(
            ["sh", "-c", _START, NpmKit.modules(seat.kit), home],
            _ENV | {"OPENCODE_CONFIG_CONTENT": dumps(settings).decode()},  # unlike a file, it outranks the project's
            tools_in_session=False,
            system_prompt_in_session=False,
            escape=lambda blocks: [{"type": "text", "text": _MARK}, *blocks],
            limit_errors=[{"service": "session", "errorName": "output-limit"}],
            log_files=[log],
        )

    def _provider(self, name: str, gateway: Endpoint) -> Json:
        model = {
            "limit": {"context": self.config.context_tokens},
            "capabilities": {"tools": True, "input": ["text", "image"], "output": ["text"]},
        }
        no_deadlines = dict.fromkeys(("timeout", "headerTimeout", "chunkTimeout"), False)  # Rollcage has its own
        return {
            "package": "@opencode/ai/providers/openai-compatible",
            "settings": {"baseURL": f"{gateway.url}/v1", "apiKey": gateway.token, **no_deadlines},
            "models": {name: model},
        }

    def _plugin_settings(self, seat: Seat, log: str) -> Json:
        return {
            "mark": _MARK + "\n",  # opencode puts a line break between blocks
            "tools": [f"{TOOL_SERVER}_{re.sub(r'[^a-zA-Z0-9_-]', '_', tool.name)}" for tool in seat.tools.specs],
            "disabledTools": [*_NEVER, *self.config.disabled_tools],
            "startupSeconds": self.config.startup_seconds,
            "folders": _FOLDERS,
            "log": log,
        }

    def _server(self, tools: Endpoint) -> Json:
        return {
            "type": "remote",
            "url": tools.url,
            "headers": {"Authorization": f"Bearer {tools.token}"},
            "oauth": False,
            "codemode": False,  # or the model could call them only from scripts
            "timeout": {"execution": math.ceil(self.config.silence_seconds * 1000)},
        }
