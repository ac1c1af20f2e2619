"""Giving an agent the config's instructions and skills, and making sure that its model was told of them."""

import html
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from rollcage.config.guidance import Guidance, distinct
from rollcage.contracts import Harness, Skill
from rollcage.contracts.skill import MANIFEST, MAX_MANIFEST_BYTES
from rollcage.errors import HarnessError, SetupError, UsageError
from rollcage.provision.provisioner import SandboxLease
from rollcage.records import Message, Request, Text, Trace
from rollcage.sandbox.sandbox import Sandbox

_FOLDERS = 'cd "$0" && for folder in */; do [ ! -d "$folder" ] || printf "%s\\0" "$folder"; done'
_WORD = re.compile(r"\w+")


async def skills_for(guidance: Guidance, harness: Harness, lease: SandboxLease | None) -> list[Skill]:
    """The config's skills and the task's own. Raises `SetupError`."""
    if not (lease and lease.spec.skills_dir and "skills" in harness.capabilities):  # a judge may share the sandbox
        return guidance.loaded_skills
    try:
        own = await _in_sandbox(lease.sandbox, lease.spec.skills_dir)
        for skill in own:
            harness.admit_skill(skill)
        return distinct([*guidance.loaded_skills, *own])
    except (UsageError, OSError) as error:
        raise SetupError(f"skills_dir: {error}", blame="task") from None


async def _in_sandbox(sandbox: Sandbox, parent: str) -> list[Skill]:
    listing = await sandbox.exec(["sh", "-c", _FOLDERS, parent], timeout=60)
    if listing.exit_code:
        raise UsageError(f"{parent} is not a folder in the sandbox.")
    folders = [posixpath.join(sandbox.workdir, parent, name.rstrip("/")) for name in listing.stdout.split("\0")[:-1]]
    return [Skill.parse(await sandbox.read(f"{each}/{MANIFEST}", limit=MAX_MANIFEST_BYTES), each) for each in folders]


def refuse_untold(trace: Trace, instructions: str | None, skills: Sequence[Skill]) -> None:
    """Raises `HarnessError` if an agent or an env has dropped either, since the score would pass for one with them."""
    if not trace.turns:
        return
    held = (node.message for node in trace.nodes if not isinstance(node.message, int))
    sent = [message.text for message in held if message.role != "assistant"]
    words = _words("\n".join([*sent, *(tool.description or "" for tool in trace.tools)]))
    expected = {"harness.instructions": instructions or ""} | {f"the skill {each.name}": each.name for each in skills}
    for what, text in expected.items():
        if _words(text) not in words:
            problem = f"{what} never reached the model. This harness or env does not pass it on."
            # An agent that was stopped early may only not have come to it.
            raise HarnessError(problem, blame="task", fatal=trace.stop_reason == "done")


def with_instructions(request: Request, instructions: str) -> Request:
    """A request that an env has built itself, with the instructions at the end of its system prompt."""
    if not request.messages or request.messages[0].role != "system":
        return replace(request, messages=[Message(role="system", content=instructions), *request.messages])
    first, *rest = request.messages
    if instructions in first.text:
        return request
    extended = first.model_copy(update={"content": (*first.content, Text(text=f"\n\n{instructions}"))})
    return replace(request, messages=[extended, *rest])


def _words(text: str) -> str:
    """Without its layout and punctuation, which an agent may change. Each word has a space on both sides."""
    return " ".join(["", *_WORD.findall(html.unescape(text)), ""])
