"""Public benchmarks as Rollcage tasksets."""

from collections.abc import Callable

import rollcage as rc


@rc.hookimpl
def rollcage_tasksets(register: Callable[..., None]) -> None:
    register("gsm8k", "rollcage_benchmarks.gsm8k:gsm8k", summary="Grade-school maths word problems.")
    register(
        "humaneval",
        "rollcage_benchmarks.humaneval.taskset:humaneval",
        summary="Python functions from docstrings, tested in a sandbox.",
    )
    register(
        "reasoning-gym",
        "rollcage_benchmarks.gym.taskset:reasoning_gym",
        summary="Endless generated puzzles, as reasoning-gym:NAME.",
    )
