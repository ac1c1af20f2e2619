"""OpenClaw: its gateway runs the agent, and its ACP bridge takes the user's turns."""

import math
import re
import secrets
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from rollcage.contracts import Endpoint, Seat, Skill
from rollcage.errors import UsageError
from rollcage.records import Json, dumps
from rollcage_acp import TOOL_SERVER, AcpHarness, Launch, SkillBudget
from rollcage_kits import NpmKit, NpmVersion
from rollcage_openclaw import skills
from rollcage_openclaw.daemon import Daemon

_LOCK = Path(__file__).with_name("package-lock.json")
# OpenClaw's name for each dialect, and what it expects at the end of the base URL.
_APIS = {
    "chat": ("openai-completions", "/v1"),
    "responses": ("openai-responses", "/v1"),
    "anthropic": ("anthropic-messages", ""),
}
# While these exist OpenClaw runs its install script, which clears an older version's files, in the read-only kit.
_INSTALL_MARKERS = ("openclaw/.openclaw-lifecycle-pending", "openclaw/dist/openclaw-install-guard")
# OpenClaw drops a prompt that is only a command, even behind a `[label]` or a `name:`. So each begins with this line.
_HEADING = "Message"
_QUIET_ENV = {
    "DO_NOT_TRACK": "1",
    "OPENCLAW_EXEC_SHELL_SNAPSHOT": "0",
    "OPENCLAW_HIDE_BANNER": "1",
    "OPENCLAW_NO_AUTO_UPDATE": "1",
    "OPENCLAW_NO_RESPAWN": "1",
    "OPENCLAW_SKIP_CHANNELS": "1",
    "OPENCLAW_SUPPRESS_NOTES": "1",
}
_QUIET: Json = {
    "commands": {"allowFrom": {"*": ["nobody"]}},  # so that `/think` or `/help` within a prompt is plain text
    "cron": {"enabled": False},
    "discovery": {"mdns": {"mode": "off"}},
    "gateway": {"mode": "local", "bind": "loopback", "auth": {"mode": "token"}, "controlUi": {"enabled": False}},
    "plugins": {"enabled": False},
    "update": {"checkOnStart": False},
}


class OpenClaw(AcpHarness):
    """A harness whose agent is OpenClaw."""

    class Config(AcpHarness.Config):
        version: NpmVersion = "2026.9.6"
        dialect: Literal["chat", "responses", "anthropic"] = "responses"
        """What OpenClaw speaks to the gateway. On `chat` it rewrites its history, which makes branches."""
        tools: list[str] = Field(default=["exec", "process", "read", "write", "edit", "apply_patch"])
        """Which of its own tools it has: names, groups such as `group:sessions`, or `*`."""
        disabled_tools: list[str] = Field(default_factory=list)
        """Taken from those and from the task's, in the same form."""
        context_tokens: PositiveInt = 128_000
        """The model's context window, near the end of which OpenClaw compacts its history before a turn."""
        startup_seconds: float = Field(default=300, gt=0, lt=1e9)
        """For each start of its gateway, and again for its session."""

    config: Config
    capabilities = AcpHarness.capabilities | {"skills"}

    def kit(self) -> NpmKit:
        return NpmKit(NpmKit.Config(packages={"openclaw": self.config.version}, omit=_INSTALL_MARKERS, lock=_LOCK))

    def admit_skill(self, skill: Skill) -> None:
        if _names_read(self.config.disabled_tools) or not _names_read(self.config.tools):
            raise UsageError(
                f"OpenClaw would skip the skill {skill.name}: it needs the tool read, "
                "which harness.tools or harness.disabled_tools leaves out."
            )
        skills.admit(skill)
        self._skill_budget.admit(skill)

    async def launch(self, seat: Seat, home: str) -> Launch:
        assert seat.sandbox
        assert seat.kit
        await skills.admit_in_sandbox(seat.skills, seat.sandbox, self.config.env, self._skill_budget)
        await seat.install_skills(f"{home}/workspace/skills")
        model = re.sub(r"[^\w./:-]", "-", seat.model)  # `@` and `$` mean something in its config
        config = _QUIET | {
            "agents": {"defaults": _agent(model, home, seat.sandbox.workdir, seat.system_prompt or "")},
            "logging": {"file": f"{home}/openclaw.log"},
            "mcp": {"servers": self._servers(await seat.doors.tools())},
            "models": self._models(model, await seat.doors.gateway()),
            "skills": {"allowBundled": ["none"]} | ({"limits": skills.LIMITS} if seat.skills else {}),
            "tools": self._tools(),
        }
        await seat.sandbox.write(f"{home}/openclaw.json", dumps(config))
        if seat.system_prompt:
            await seat.sandbox.write(f"{home}/workspace/AGENTS.md", seat.system_prompt)
        env = _QUIET_ENV | {
            "OPENCLAW_CONFIG_PATH": f"{home}/openclaw.json",
            "OPENCLAW_GATEWAY_TOKEN": secrets.token_hex(16),
            "OPENCLAW_STATE_DIR": f"{home}/state",
        }
        openclaw = [*seat.kit.argv, f"{NpmKit.commands(seat.kit)}/openclaw"]
        daemon = Daemon(seat.sandbox, seat.kit.argv, [*openclaw, "gateway", "run"], home, seat.keep_log)
        env = await daemon.start(env | self.config.env, self.config.startup_seconds)
        # With the gateway's state the bridge would spend seconds on checking it. It needs only the port and the token.
        own_state = [f"OPENCLAW_STATE_DIR={home}/bridge", f"OPENCLAW_CONFIG_PATH={home}/bridge/openclaw.json"]
        return Launch(
            ["env", *own_state, *openclaw, "acp", "--no-prefix-cwd"],
            env,
            tools_in_session=False,
            system_prompt_in_session=False,
            escape=lambda blocks: [{"type": "text", "text": _HEADING}, *blocks],
            stop=daemon.stop,
            log_files=[f"{home}/openclaw.log"],
        )

    @cached_property
    def _skill_budget(self) -> SkillBudget:
        return skills.budget(self.config.context_tokens)

    def _models(self, name: str, gateway: Endpoint) -> Json:
        api, suffix = _APIS[self.config.dialect]
        model = {"id": name, "name": name, "input": ["text", "image"], "contextWindow": self.config.context_tokens}
        provider = {
            "api": api,
            "baseUrl": gateway.url + suffix,
            "apiKey": gateway.token,
            "request": {"allowPrivateNetwork": True},
            "timeoutSeconds": math.ceil(self.config.silence_seconds),
            "models": [model],
        }
        return {"catalogRefresh": {"enabled": False}, "providers": {"rollcage": provider}}

    def _servers(self, tools: Endpoint | None) -> Json:
        if not tools:
            return {}
        server = {
            "url": tools.url,
            "transport": "streamable-http",
            "headers": {"Authorization": f"Bearer {tools.token}"},
            "requestTimeoutMs": math.ceil(self.config.silence_seconds * 1000),
        }
        return {TOOL_SERVER: server}

    def _tools(self) -> Json:
        return {
            "allow": [*self.config.tools, f"{TOOL_SERVER}__*"],
            "deny": self.config.disabled_tools,
            "exec": {"host": "gateway", "mode": "full"},
            "toolSearch": False,  # or the model would have to search for the task's tools
        }


def _names_read(tools: list[str]) -> bool:
    return any(fnmatchcase(name, pattern.lower()) for pattern in tools for name in ("read", "group:fs"))


def _agent(model: str, home: str, workdir: str, system_prompt: str) -> Json:
    room = 60_000 + 2 * len(system_prompt)  # past which it would be cut, in UTF-16 units
    return {
        "model": {"primary": f"rollcage/{model}"},
        "cwd": workdir,
        "workspace": f"{home}/workspace",  # its notes and the system prompt, kept from the task's files
        "skipBootstrap": True,
        "bootstrapMaxChars": room,
        "bootstrapTotalMaxChars": room,
        "sandbox": {"mode": "off"},
        # Or it would summarize after its answer, and the summary would be the model's last reply.
        "compaction": {"enabled": False, "memoryFlush": {"enabled": False}},
        "heartbeat": {"every": "0m"},
        "utilityModel": "",
    }
