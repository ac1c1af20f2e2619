"""Exact tokens from any agent, and groups of rollouts for reinforcement learning."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage_train.buffer import Buffer as Buffer
    from rollcage_train.groups import Group as Group
    from rollcage_train.playing import InProcess as InProcess
    from rollcage_train.rows import Row as Row
    from rollcage_train.rows import Untrainable as Untrainable
    from rollcage_train.rows import flaw_of as flaw_of
    from rollcage_train.rows import rows_of as rows_of
    from rollcage_train.stream import Stream as Stream

# Imported on first use, since every command loads this module.
_HOMES = {
    "buffer": ["Buffer"],
    "groups": ["Group"],
    "playing": ["InProcess"],
    "rows": ["Row", "Untrainable", "flaw_of", "rows_of"],
    "stream": ["Stream"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@rc.hookimpl
def rollcage_providers(register: Callable[..., None]) -> None:
    register("vllm-tokens", f"{__name__}.tokens.engines:Vllm", summary="vLLM, with exact token ids")
    register("sglang-tokens", f"{__name__}.tokens.engines:SgLang", summary="SGLang, with exact token ids")
    register("llamacpp-tokens", f"{__name__}.tokens.engines:LlamaCpp", summary="llama.cpp, with exact token ids")


@rc.hookimpl
def rollcage_exporters(register: Callable[..., None]) -> None:
    register("groups", f"{__name__}.export:Groups", summary="each task's rewards and advantages")
    register("tokens", f"{__name__}.export:Tokens", summary="ids, loss mask and logprobs for each branch")
    register("sft", f"{__name__}.export:Sft", summary="conversations for supervised fine-tuning")


@rc.hookimpl
def rollcage_commands(register: Callable[..., None]) -> None:
    register("prefixes", f"{__name__}.command:Prefixes", summary="say where and why token prefixes broke")
