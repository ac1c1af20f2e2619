"""How each agent is run once with no Rollcage, on the files of its kit, with its side calls off."""

import json
from collections.abc import Callable
from pathlib import Path

from rollcage.contracts import Packed
from rollcage_kits import NpmKit

Command = tuple[list[str | Path], dict[str, str]]
"""A command, and its variables."""


def _on_host(kit: Packed, path: str) -> Path:
    place = next(place for place in kit.mounts if path.startswith(f"{place}/"))
    return kit.mounts[place] / Path(path).relative_to(place)


def _node_command(kit: Packed, name: str) -> list[str | Path]:
    return [_on_host(kit, kit.argv[0]), _on_host(kit, f"{NpmKit.commands(kit)}/{name}")]


def claude_code(kit: Packed, home: Path, url: str) -> Command:
    [program] = _on_host(kit, NpmKit.modules(kit)).glob("@anthropic-ai/claude-agent-sdk-linux-*/claude")
    env = {
        "ANTHROPIC_API_KEY": "-",
        "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
        "ANTHROPIC_MODEL": "m",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "IS_SANDBOX": "1",
    }
    return [program, "-p", "Go", "--permission-mode=bypassPermissions"], env


def pi(kit: Packed, home: Path, url: str) -> Command:
    provider = {"api": "openai-completions", "baseUrl": url, "apiKey": "-", "models": [{"id": "m"}]}
    (home / "models.json").write_text(json.dumps({"providers": {"scripted": provider}}))
    env = {"PI_CODING_AGENT_DIR": str(home), "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    return [*_node_command(kit, "pi"), "--model", "scripted/m", "-p", "Go"], env


def codex(kit: Packed, home: Path, url: str) -> Command:
    settings = [
        "model_provider=scripted",
        f'model_providers.scripted={{name="scripted", base_url="{url}", wire_api="responses"}}',
        "analytics.enabled=false",
        "features.apps=false",
        "features.plugins=false",
    ]
    flags = ["--model=m", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
    flags += [f"--config={setting}" for setting in settings]
    return [*_node_command(kit, "codex"), "exec", *flags, "Go"], {"CODEX_HOME": str(home)}


def openclaw(kit: Packed, home: Path, url: str) -> Command:
    provider = {
        "api": "openai-responses",
        "baseUrl": url,
        "apiKey": "-",
        "request": {"allowPrivateNetwork": True},
        "models": [{"id": "m", "name": "m"}],
    }
    config = {
        "agents": {"defaults": {"model": {"primary": "scripted/m"}, "workspace": ".", "skipBootstrap": True}},
        "models": {"catalogRefresh": {"enabled": False}, "providers": {"scripted": provider}},
        "plugins": {"enabled": False},
        "tools": {"allow": ["exec"], "exec": {"host": "gateway", "mode": "full"}, "toolSearch": False},
    }
    (home / "openclaw.json").write_text(json.dumps(config))
    env = {"OPENCLAW_CONFIG_PATH": str(home / "openclaw.json"), "OPENCLAW_NO_RESPAWN": "1", "DO_NOT_TRACK": "1"}
    return [*_node_command(kit, "openclaw"), "agent", "--local", "--session-id", "one", "--message", "Go"], env


BARE: dict[str, Callable[[Packed, Path, str], Command]] = {
    "claude-code": claude_code,
    "pi": pi,
    "codex": codex,
    "openclaw": openclaw,
}
