"""The first-party plugins: where each lives in the source, and what it offers."""

from typing import NamedTuple


class Plugin(NamedTuple):
    """A first-party plugin."""

    folder: str
    offers: tuple[str, ...]
    """As `kind:name`."""
    siblings: tuple[str, ...] = ()
    """Other first-party plugins that it depends on."""


PLUGINS = {
    "benchmarks": Plugin("plugins/benchmarks", ("taskset:gsm8k", "taskset:humaneval", "taskset:reasoning-gym")),
    "local-model": Plugin("plugins/local-model", ("provider:local",), ("train",)),
    "kits": Plugin("plugins/kits", ("kit:python", "kit:packages")),
    "images": Plugin("plugins/images", ()),
    "mcp": Plugin(
        "plugins/mcp",
        ("bridge:mcp", *(f"placement:{name}" for name in ("colocated", "runtime", "command", "url", "mcp_config"))),
        ("kits",),
    ),
    "compose": Plugin("plugins/compose", ("composer:compose", "placement:service"), ("images", "kits", "mcp")),
    "hud": Plugin("plugins/hud", ("taskset:hud", "placement:hud"), ("mcp",)),
    "browser": Plugin("plugins/browser", ("placement:browser",)),
    "harbor": Plugin("plugins/harbor", ("taskset:harbor", "env:harbor"), ("kits",)),
    "swebench": Plugin("plugins/swebench", ("taskset:swebench", "exporter:swebench"), ("kits",)),
    "inspect": Plugin("plugins/inspect", ("taskset:inspect", "env:inspect")),
    "nemo-gym": Plugin("plugins/nemo-gym", ("taskset:nemo-gym", "env:nemo-gym"), ("kits",)),
    "openenv": Plugin("plugins/openenv", ("taskset:openenv", "env:openenv"), ("kits",)),
    "verifiers": Plugin("plugins/verifiers", ("taskset:verifiers", "env:verifiers"), ("kits",)),
    "audit": Plugin("plugins/audit", ("command:check",)),
    "replay": Plugin("plugins/replay", ("command:replay", "command:fork", "command:shell")),
    "otel": Plugin("plugins/otel", ("observer:otel",)),
    "gemini": Plugin("plugins/gemini", ("dialect:gemini",)),
    "sweep": Plugin("plugins/sweep", ("command:sweep",)),
    "serve": Plugin("plugins/serve", ("command:serve", "executor:pool", "executor:server")),
    "ray": Plugin("plugins/ray", ("executor:ray",), ("serve",)),
    "train": Plugin(
        "plugins/train",
        (
            *("provider:vllm-tokens", "provider:sglang-tokens", "provider:llamacpp-tokens", "provider:trainer"),
            *("exporter:groups", "exporter:tokens", "exporter:sft", "command:prefixes"),
        ),
    ),
    "trl": Plugin("plugins/trl", ("provider:trl",), ("train",)),
    "verl": Plugin("plugins/verl", (), ("train",)),
    "tinker": Plugin("plugins/tinker", (), ("train",)),
    "skyrl": Plugin("plugins/skyrl", (), ("train",)),
    "judges": Plugin("plugins/judges", ("reward:judge", "reward:rubric", "reward:math", "env:agent-judge")),
    "envs": Plugin("plugins/envs", ("env:user-sim", "env:scripted-user", "env:best-of-n"), ("judges",)),
    "viewer": Plugin(
        "plugins/viewer", ("command:view", "command:search", "exporter:atif", "exporter:html", "exporter:parquet")
    ),
    "acp": Plugin("plugins-harnesses/acp", ("harness:acp",), ("mcp",)),
    "claude-code": Plugin("plugins-harnesses/claude-code", ("harness:claude-code",), ("acp", "kits")),
    "codex": Plugin("plugins-harnesses/codex", ("harness:codex",), ("acp", "kits")),
    "gemini-cli": Plugin("plugins-harnesses/gemini-cli", ("harness:gemini-cli",), ("acp", "gemini", "kits")),
    "mini-swe-agent": Plugin("plugins-harnesses/mini-swe-agent", ("harness:mini-swe-agent",), ("acp", "kits")),
    "openclaw": Plugin("plugins-harnesses/openclaw", ("harness:openclaw",), ("acp", "kits")),
    "opencode": Plugin("plugins-harnesses/opencode", ("harness:opencode",), ("acp", "kits")),
    "pi": Plugin("plugins-harnesses/pi", ("harness:pi",), ("acp", "kits")),
    "apptainer": Plugin("plugins-runtimes/apptainer", ("runtime:apptainer",)),
    "bubblewrap": Plugin("plugins-runtimes/bubblewrap", ("runtime:bubblewrap",)),
    "docker": Plugin("plugins-runtimes/docker", ("runtime:docker",), ("images",)),
    "podman": Plugin("plugins-runtimes/podman", ("runtime:podman",), ("docker",)),
    "kubernetes": Plugin("plugins-runtimes/kubernetes", ("runtime:kubernetes",)),
    "e2b": Plugin("plugins-runtimes/e2b", ("runtime:e2b",), ("images",)),
    "modal": Plugin("plugins-runtimes/modal", ("runtime:modal",), ("images",)),
    "prime": Plugin("plugins-runtimes/prime", ("runtime:prime",), ("images",)),
}


def names_of(kind: str) -> list[str]:
    offers = (offer.partition(":") for about in PLUGINS.values() for offer in about.offers)
    return [name for offered, _, name in offers if offered == kind]


def provider_of(kind: str, name: str) -> str | None:
    return next((plugin for plugin, about in PLUGINS.items() if f"{kind}:{name}" in about.offers), None)
