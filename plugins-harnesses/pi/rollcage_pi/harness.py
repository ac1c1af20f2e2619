"""pi, behind the adapter `pi-acp`. Files in its own folder configure it."""

import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from rollcage.contracts import Endpoint, Seat, Skill
from rollcage.errors import UsageError
from rollcage.records import Json, dumps
from rollcage_acp import TOOL_SERVER, AcpHarness, FrontMatter, Launch
from rollcage_kits import NpmKit, NpmVersion

_LOCK = Path(__file__).with_name("package-lock.json")
# pi's name for each dialect, and what it expects at the end of the base URL.
_APIS = {
    "chat": ("openai-completions", "/v1"),
    "responses": ("openai-responses", "/v1"),
    "anthropic": ("anthropic-messages", ""),
}
_SETTINGS = {
    "defaultProvider": "rollcage",
    "quietStartup": True,
    "cacheWarming": "off",
    # Rollcage has the retries and the deadlines.
    "retry": {"enabled": False},
    "httpIdleTimeoutMs": 0,
}
# A prompt such as `/compact` would be taken for a command, so each gets a mark that this extension removes.
_MARK = "#"
# Both extensions are CommonJS, because pi would load a compiler for an ES module at every start.
_UNMARK = """module.exports = (pi) => pi.on("input", ({ text, source }) =>
  source === "rpc" ? { action: "transform", text: text.slice(1) } : { action: "continue" });
"""
# A summary made after the answer would be the model's last reply. pi checks again when the next prompt comes.
_COMPACT_LATER = """module.exports = (pi) => {
  let answered = false;
  pi.on("agent_end", () => { answered = true; });
  for (const event of ["input", "agent_start"]) pi.on(event, () => { answered = false; });
  pi.on("session_before_compact", ({ willRetry }) => answered && !willRetry ? { cancel: true } : undefined);
};
"""


class Pi(AcpHarness):
    """A harness whose agent is pi."""

    class Config(AcpHarness.Config):
        version: NpmVersion = "1.4.0"
        """Of `@earendil-works/pi-coding-agent`."""
        adapter_version: NpmVersion = "0.0.34"
        """Of `pi-acp`."""
        dialect: Literal["chat", "responses", "anthropic"] = "chat"
        """What pi speaks to the gateway. Where it is also the model's, nothing is translated."""
        disabled_tools: list[Annotated[str, Field(pattern=r"^[\w*][\w*-]*$")]] = Field(default_factory=list)
        """Names as the model sees them. `*` matches anything."""
        context_tokens: PositiveInt = 128_000
        """The model's context window, near the end of which pi compacts its history."""

    config: Config
    capabilities = AcpHarness.capabilities | {"skills"}

    def kit(self) -> NpmKit:
        packages = {"@earendil-works/pi-coding-agent": self.config.version, "pi-acp": self.config.adapter_version}
        return NpmKit(NpmKit.Config(packages=packages, lock=_LOCK))

    def admit_skill(self, skill: Skill) -> None:
        reason = _reason_to_skip(skill, self.config.disabled_tools)
        if reason:
            raise UsageError(f"pi would skip the skill {skill.name}: {reason}.")

    async def launch(self, seat: Seat, home: str) -> Launch:
        assert seat.sandbox
        assert seat.kit
        await seat.install_skills(f"{home}/skills")
        # Each is named, since pi's own search obeys any `.gitignore` in a skill's folder.
        skills = [f"{home}/skills/{skill.name}/SKILL.md" for skill in seat.skills]
        files: dict[str, str | bytes] = {
            "settings.json": dumps(_SETTINGS | {"defaultModel": seat.model, "skills": skills}),
            "models.json": dumps(self._models(seat.model, await seat.doors.gateway())),
            "extensions/compact-later.js": _COMPACT_LATER,
            "extensions/unmark.js": _UNMARK,
        }
        if tools := await seat.doors.tools():
            files["mcp.json"] = dumps(self._servers(tools))
        if seat.system_prompt:
            files["APPEND_SYSTEM.md"] = seat.system_prompt
        for name, content in files.items():
            await seat.sandbox.write(f"{home}/{name}", content)

        # The kit stays off the PATH: there it would hide the image's Node, and the adapter would look for updates.
        commands = NpmKit.commands(seat.kit)
        pi = [*seat.kit.argv, f"{commands}/pi"]
        if self.config.disabled_tools:
            pi += ["--exclude-tools", ",".join(self.config.disabled_tools)]
        # The adapter writes under HOME, so it gets the scratch folder. pi and its commands get the image's back.
        # It also discards pi's standard error, which therefore goes to a file.
        log = f"{home}/pi.log"
        start = f'exec {shlex.join(pi)} "$@" 2>> {shlex.quote(log)}'
        script = f"#!/bin/sh\nHOME=${{IMAGE_HOME:-$HOME}}\nunset IMAGE_HOME\n{start}\n"
        await seat.sandbox.write(f"{home}/pi", script, mode=0o755)
        return Launch(
            ["sh", "-c", 'export IMAGE_HOME="$HOME" HOME="$0"; exec "$@"', home, *seat.kit.argv, f"{commands}/pi-acp"],
            {"PI_ACP_PI_COMMAND": f"{home}/pi", "PI_CODING_AGENT_DIR": home, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
            tools_in_session=False,
            system_prompt_in_session=False,
            escape=lambda blocks: [{"type": "text", "text": _MARK}, *blocks],
            log_files=[log],
        )

    def _models(self, name: str, gateway: Endpoint) -> Json:
        api, suffix = _APIS[self.config.dialect]
        model = {"id": name, "input": ["text", "image"], "contextWindow": self.config.context_tokens}
        provider = {"api": api, "baseUrl": gateway.url + suffix, "apiKey": gateway.token, "models": [model]}
        return {"providers": {"rollcage": provider}}

    def _servers(self, tools: Endpoint) -> Json:
        server = {
            "url": tools.url,
            "headers": {"Authorization": f"Bearer {tools.token}"},
            "exposure": "direct",  # or the model could call them only from scripts
            "timeout": self.config.silence_seconds,
        }
        return {"mcpServers": {TOOL_SERVER: server}}


def _reason_to_skip(skill: Skill, disabled_tools: list[str]) -> str | None:
    front_matter = FrontMatter(skill)
    if all(any(fnmatchcase(tool, pattern) for pattern in disabled_tools) for tool in ("read", "bash")):
        return "harness.disabled_tools takes away both read and bash, one of which must load it"
    if not front_matter.is_text("description"):
        return "its `description` is not text. Put it in quotes"
    repeated = front_matter.repeated_key()
    return repeated and f"its front matter has `{repeated}` twice"
