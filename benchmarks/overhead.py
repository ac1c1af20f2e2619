"""Rollcage's CPU for a rollout, as a multiple of the floor: a bare aiohttp loop that makes the same requests.

Cost is the CPU of the whole process tree, without the model server, as the slope between two run sizes.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rollcage.records import Message
from rollcage.testing import Call, ScriptedModel, calls

HERE = Path(__file__).parent
# For each workload: its tool calls before the answer, and the two run sizes.
WORKLOADS = {"W1": (0, 500, 8_500), "W2": (4, 200, 2_200)}


def script(call: Call) -> str | Message:
    return calls("add", a=call.turn, b=1) if call.request.tools and call.turn < 4 else call.prompt


def cpu_seconds(command: list[str], rollouts: int) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if (result["scored"], result["mean_reward"]) != (rollouts, 1):
        raise RuntimeError(f"not every rollout scored: {result}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def floor(url: str, tool_calls: int, rollouts: int) -> float:
    return cpu_seconds([sys.executable, str(HERE / "floor.py"), url, str(tool_calls), str(rollouts)], rollouts)


def rollcage(url: str, tool_calls: int, rollouts: int) -> float:
    taskset = f"{HERE / 'workloads.py'}:{'with_tools' if tool_calls else 'one_turn'}"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-m", "scripted", "--base-url", url, "-n", str(rollouts), "-o", folder, "--json"]
        return cpu_seconds([sys.executable, "-m", "rollcage", "eval", taskset, *flags], rollouts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=3)
    passes = parser.parse_args().passes
    print("workload  floor ms  rollcage ms  ratio (lowest to highest)")
    with ScriptedModel(script) as model:
        for name, (tool_calls, small, large) in WORKLOADS.items():
            costs: list[list[float]] = []
            for _ in range(passes):
                spans = [
                    run(model.url, tool_calls, large) - run(model.url, tool_calls, small) for run in (floor, rollcage)
                ]
                costs.append([1000 * span / (large - small) for span in spans])
                model.calls.clear()
            bare, ours = map(statistics.median, zip(*costs, strict=True))
            ratios = sorted(mine / theirs for theirs, mine in costs)
            spread = f"{statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"
            print(f"{name:8}  {bare:8.2f}  {ours:11.2f}  {spread}")


if __name__ == "__main__":
    main()
