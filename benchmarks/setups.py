"""The rows whose time goes to making sandboxes ready: a costly set-up, and a task in Harbor's format."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from contestants import HERE, ROLLCAGE, Workload, eval_flags, measure_eval, play, slope
from environments import HARBOR
from meter import Cost, Finding, measure

from rollcage.testing import ScriptedModel, calls

GROUP = 16
SOLUTION = "echo two > notes"
CHECK = "#!/bin/bash\nif grep -qx two notes; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def _rollcage(taskset: str | Path, workload: Workload, folder: Path, *more: str) -> tuple[Cost, float]:
    return measure_eval([ROLLCAGE, "eval", taskset, "--harness=bash", *eval_flags(workload), *more], folder)


def group(runtime: str, url: str) -> Iterator[Finding]:
    flags = [f"--runtime={runtime}", "-n", "1", "--set=taskset.tool=costly-setup"]
    if runtime == "docker":
        flags.append(f"--set=runtime.image={os.environ['ROLLCAGE_BENCHMARK_IMAGE']}")

    def seconds(reuse: str, concurrency: int) -> float:
        def contestant(workload: Workload, rollouts: int, folder: Path) -> tuple[Cost, float]:
            more = ["-r", str(rollouts), f"--set=runtime.reuse_setup={reuse}"]
            return _rollcage(HERE / "workloads.py", workload, folder, *flags, *more)

        return play(contestant, Workload(url, "bash", 3, concurrency), GROUP).wall

    for way, concurrency in {"all at once": GROUP, "one at a time": 1}.items():
        repeated, reused = seconds("false", concurrency), seconds("true", concurrency)
        yield Finding(f"{way}, wall s with `reuse_setup`", reused)
        yield Finding(f"{way}, without ÷ with", repeated / reused)


def _write_tasks(folder: Path, count: int) -> Path:
    files = {
        "task.toml": f'[environment]\ndocker_image = "{os.environ["ROLLCAGE_BENCHMARK_IMAGE"]}"\n',
        "instruction.md": "Write two to the file notes.",
        "environment/README": "The image is ready.",
        "solution/solve.sh": f"#!/bin/bash\n{SOLUTION}\n",
        "tests/test.sh": CHECK,
    }
    for number in range(count):
        for name, text in files.items():
            path = folder / f"tasks/task-{number}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return folder / "tasks"


def _on_rollcage(workload: Workload, rollouts: int, folder: Path) -> tuple[Cost, float]:
    return _rollcage(_write_tasks(folder, rollouts), workload, folder, "--runtime=docker")


def _on_harbor(workload: Workload, rollouts: int, folder: Path) -> tuple[Cost, float]:
    flags = ["-p", str(_write_tasks(folder, rollouts)), "-a", "oracle", "-n", str(workload.concurrency), "-o", "jobs"]
    cost = measure([HARBOR, "run", *flags, "--yes", "--quiet"], folder, {"HARBOR_TELEMETRY": "0"})
    trials = [json.loads(path.read_text()) for path in folder.glob("jobs/*/*/result.json")]
    return cost, sum(trial["verifier_result"]["rewards"]["reward"] for trial in trials if trial["verifier_result"])


def harbor_task(url: str) -> Iterator[Finding]:
    with ScriptedModel([calls("bash", command=SOLUTION), "Done."]) as model:
        workload = Workload(model.url, concurrency=4)
        ours = slope(_on_rollcage, workload, (4, 20), "wall")
        theirs = slope(_on_harbor, workload, (4, 12), "wall")
    yield Finding("Rollcage, wall ms", ours)
    yield Finding("Harbor, wall ms", theirs)
    yield Finding("Harbor ÷ Rollcage", theirs / ours)
