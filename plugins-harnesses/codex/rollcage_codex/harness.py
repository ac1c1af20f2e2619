"""Codex, behind the adapter `codex-acp`. A `config.toml` in its own folder configures it."""

import math
import shlex
from functools import cached_property
from pathlib import Path
from typing import Annotated

import tomlkit
from pydantic import AfterValidator, Field, PositiveInt

from rollcage.contracts import Endpoint, Seat, Skill
from rollcage.errors import UsageError
from rollcage.records import Json
from rollcage_acp import TOOL_SERVER, AcpHarness, Launch, SkillBudget, behind_silence
from rollcage_codex import skills
from rollcage_kits import NpmKit, NpmVersion

_LOCK = Path(__file__).with_name("package-lock.json")
_SETTINGS: Json = {
    "model_provider": "rollcage",
    "approval_policy": "never",
    "sandbox_mode": "danger-full-access",  # the rollout's sandbox is what confines it
    "web_search": "disabled",  # the provider would run it, whatever the sandbox's network policy
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "tools": {"experimental_request_user_input": {"enabled": False}},
}
# Goals and sub-agents go on calling the model after the turn has ended. The rest need OpenAI's services.
_FEATURES_OFF = ("goals", "multi_agent", "apps", "image_generation", "plugins")
# Codex has no list of tools to leave out, but these go with a feature.
_FEATURE_OF_TOOL = {"exec_command": "shell_tool", "view_image": "view_image"}
_TASK_TOOL = f"mcp__{TOOL_SERVER}__"
# Codex puts `apply_patch` on the PATH only if its own folder is outside the temporary one.
# The adapter shows Codex's standard error only after a crash, so a copy goes to a file.
_SCRIPT = """#!/bin/sh
export TMPDIR="$CODEX_HOME/tmp"
mkdir -p "$TMPDIR"
errors="$CODEX_HOME/stderr.$$"
if command -v tee > /dev/null && mkfifo "$errors"; then
    tee -a "$CODEX_HOME/codex.log" < "$errors" >&2 &
    exec 2> "$errors"
fi
exec {codex} "$@"
"""
# The adapter would outlive Codex by 2 s, for a timer that it sets once its input has closed.
_EXIT_WITH_CODEX = """data:text/javascript,process.stdin.once("end", () => {
  const later = setTimeout;
  globalThis.setTimeout = (...given) => later(...given).unref();
})"""


def _removable(tool: str) -> str:
    if tool not in _FEATURE_OF_TOOL and not tool.startswith(_TASK_TOOL):
        raise ValueError(f"Codex can disable {', '.join(_FEATURE_OF_TOOL)} and {_TASK_TOOL}NAME, but not {tool!r}")
    return tool


class Codex(AcpHarness):
    """A harness whose agent is Codex."""

    class Config(AcpHarness.Config):
        version: NpmVersion = "0.160.1"
        """Of `@openai/codex`. One outside the adapter's own range doubles the size of the kit."""
        adapter_version: NpmVersion = "2.2.2"
        """Of `@agentclientprotocol/codex-acp`."""
        disabled_tools: list[Annotated[str, AfterValidator(_removable)]] = Field(default_factory=list)
        """`exec_command`, which takes `write_stdin` with it, `view_image`, or a task's tool as `mcp__task__NAME`."""
        features: dict[str, bool] = Field(default_factory=dict)
        """Codex's own feature flags, over the harness's."""
        context_tokens: PositiveInt | None = None
        """The model's context window, near the end of which Codex compacts its history."""

    config: Config
    capabilities = AcpHarness.capabilities | {"skills"}

    def kit(self) -> NpmKit:
        packages = {"@openai/codex": self.config.version, "@agentclientprotocol/codex-acp": self.config.adapter_version}
        return NpmKit(NpmKit.Config(packages=packages, lock=_LOCK))

    def admit_skill(self, skill: Skill) -> None:
        if not self._features().get("shell_tool", True):
            raise UsageError(f"Codex could not read the skill {skill.name}: its tool exec_command is disabled.")
        skills.admit(skill)
        self._skill_budget.admit(skill)

    async def launch(self, seat: Seat, home: str) -> Launch:
        assert seat.sandbox
        assert seat.kit
        await skills.admit_in_sandbox(seat.skills, seat.sandbox, self._skill_budget)
        await seat.install_skills(f"{home}/skills")
        tools = await seat.doors.tools()
        settings = _SETTINGS | {
            "model": seat.model,
            "model_context_window": self.config.context_tokens,
            "developer_instructions": seat.system_prompt,
            "features": self._features(),
            "model_providers": {"rollcage": self._provider(await seat.doors.gateway())},
            "mcp_servers": tools and {TOOL_SERVER: self._server(tools)},
            "skills": {"max_context_tokens": skills.LISTING_TOKENS} if seat.skills else None,
        }
        given = {key: value for key, value in settings.items() if value is not None}
        await seat.sandbox.write(f"{home}/config.toml", tomlkit.dumps(given))

        commands = NpmKit.commands(seat.kit)
        codex = shlex.join([*seat.kit.argv, f"{commands}/codex"])
        await seat.sandbox.write(f"{home}/codex", _SCRIPT.format(codex=codex), mode=0o755)
        return Launch(
            [*seat.kit.argv, "--import", _EXIT_WITH_CODEX, f"{commands}/codex-acp"],
            {
                "CODEX_HOME": home,
                "CODEX_PATH": f"{home}/codex",
                "INITIAL_AGENT_MODE": "agent-full-access",
                "NO_BROWSER": "1",
            },
            tools_in_session=False,
            system_prompt_in_session=False,
            first_prompts=["/rename rollout"],  # a session with no name asks the model for one
            escape=behind_silence,
            log_files=[f"{home}/codex.log"],
        )

    @cached_property
    def _skill_budget(self) -> SkillBudget:
        return skills.budget()

    def _features(self) -> dict[str, bool]:
        disabled = [feature for tool, feature in _FEATURE_OF_TOOL.items() if tool in self.config.disabled_tools]
        return dict.fromkeys(_FEATURES_OFF, False) | self.config.features | dict.fromkeys(disabled, False)

    def _provider(self, gateway: Endpoint) -> Json:
        return {
            "name": "Rollcage",
            "base_url": f"{gateway.url}/v1",
            "experimental_bearer_token": gateway.token,
            "wire_api": "responses",
            # Rollcage has the retries and the deadlines.
            "request_max_retries": 0,
            "stream_max_retries": 0,
            "stream_idle_timeout_ms": math.ceil(self.config.silence_seconds * 1000),
        }

    def _server(self, tools: Endpoint) -> Json:
        disabled = [tool for tool in self.config.disabled_tools if tool.startswith(_TASK_TOOL)]
        return {
            "url": tools.url,
            "http_headers": {"Authorization": f"Bearer {tools.token}"},
            "required": True,
            "omit_tools_from": ["deferred", "code_mode"],  # or the model would have to search for them, or script them
            "disabled_tools": [tool.removeprefix(_TASK_TOOL) for tool in disabled],
            "startup_timeout_sec": self.config.startup_seconds,
            "tool_timeout_sec": self.config.silence_seconds,
        }
