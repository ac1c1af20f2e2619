"""How each framework plays a workload, with its fastest honest settings. Each checks that every rollout scored 1."""

import json
import math
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from environments import UV, WHEELS, program
from meter import Cost, measure

HERE = Path(__file__).resolve().parent
GSM8K = HERE / "peers/gsm8k_on_inspect.py"
EPOCHS = 2  # of GSM8K, so that its rollouts outweigh the noise in a start-up of some seconds
ROLLCAGE = Path(sys.executable).with_name("rollcage")


@dataclass(frozen=True)
class Workload:
    """What a contestant is asked to play: the scripted model, its tool calls, and how many rollouts at once."""

    url: str
    tool: str = "none"
    calls: int = 0
    concurrency: int = 32
    image: str | None = None
    """Of a Docker container for each rollout."""

    @property
    def model(self) -> str:
        return f"{self.tool}-{self.calls}"


Contestant = Callable[[Workload, int, Path], tuple[Cost, float]]
"""Plays so many rollouts in an empty folder, and returns the cost and the sum of their rewards."""


def play(contestant: Contestant, workload: Workload, rollouts: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        cost, reward = contestant(workload, rollouts, Path(folder))
    if not math.isclose(reward, rollouts):
        raise RuntimeError(f"{reward:g} of {rollouts} rollouts scored on {workload}: {cost.output[-3000:]}")
    return cost


def slope(contestant: Contestant, workload: Workload, sizes: tuple[int, int], of: str = "cpu") -> float:
    """Milliseconds for each further rollout, which leaves out start-up."""
    small, large = (getattr(play(contestant, workload, size), of) for size in sizes)
    return float(1000 * (large - small) / (sizes[1] - sizes[0]))


def floor(workload: Workload, rollouts: int, folder: Path) -> tuple[Cost, float]:
    arguments = map(str, (workload.url, workload.model, rollouts, workload.concurrency))
    cost = measure([sys.executable, HERE / "floor.py", *arguments], folder)
    return cost, int(cost.output)


def eval_flags(workload: Workload) -> list[str]:
    return ["-m", workload.model, "--base-url", workload.url, "-c", str(workload.concurrency), "-o", "run", "--json"]


def measure_eval(command: list[str | Path], folder: Path) -> tuple[Cost, float]:
    """The cost of a `rollcage eval`, and the sum of its rewards."""
    cost = measure(command, folder)
    summary = json.loads(cost.output)
    return cost, summary["scored"] * summary["mean_reward"]


def rollcage_command(workload: Workload, *more: str) -> list[str | Path]:
    flags = eval_flags(workload)
    flags += [f"--set=taskset.tool={workload.tool}", "--set=limits.turns=5000"]
    if workload.tool == "bash":
        runtime = ["docker", f"--set=runtime.image={workload.image}"] if workload.image else ["subprocess"]
        flags += ["--harness", "bash", "--runtime", *runtime]
    return [ROLLCAGE, "eval", HERE / "workloads.py", *flags, *more]


def rollcage(workload: Workload, rollouts: int, folder: Path, *, more: tuple[str, ...] = ()) -> tuple[Cost, float]:
    return measure_eval(rollcage_command(workload, "-n", str(rollouts), *more), folder)


def rollcage_on_inspect(workload: Workload, rollouts: int, folder: Path) -> tuple[Cost, float]:
    flags = ["-m", workload.model, "--base-url", workload.url, "-c", str(workload.concurrency)]
    flags += ["-n", str(rollouts // EPOCHS), "-r", str(EPOCHS)]
    cost = measure([ROLLCAGE, "eval", f"inspect:{GSM8K}", *flags, "-o", "run", "--json"], folder)
    summary = json.loads(cost.output)
    return cost, summary["scored"] * summary["run_metrics"]["match/accuracy"]


def inspect(workload: Workload, rollouts: int, folder: Path) -> tuple[Cost, float]:
    flags = ["--model", f"openai-api/scripted/{workload.model}", "--model-base-url", workload.url]
    flags += ["--log-dir", "logs", "--log-buffer", "1000"]
    if workload.tool == "gsm8k":
        shutil.copy(GSM8K, folder / "on_inspect.py")
        flags += [f"--limit={rollouts // EPOCHS}", f"--epochs={EPOCHS}"]
    else:
        shutil.copy(HERE / "peers/on_inspect.py", folder)
        flags += ["-T", f"tool={workload.tool}", "-T", f"rollouts={rollouts}"]
    flags += ["--display=none", "--no-log-realtime", "--no-log-model-api", "--ctl-server=false"]
    for limit in ("connections", "samples", "subprocesses", "sandboxes"):
        flags += [f"--max-{limit}={workload.concurrency}"]
    if workload.image:
        # Without the last setting, Compose would wait some seconds for each container to stop.
        box = {"image": workload.image, "x-local": True, "command": "sleep infinity", "network_mode": "none"}
        (folder / "box.yaml").write_text(json.dumps({"services": {"default": box | {"stop_grace_period": "0s"}}}))
        flags += ["-T", f"compose={folder / 'box.yaml'}"]
    cost = measure([program("inspect", "inspect"), "eval", "on_inspect.py", *flags], folder, {"SCRIPTED_API_KEY": "-"})
    [log] = folder.glob("logs/*.eval")
    read = "import sys, zipfile, zipfile_zstd; print(zipfile.ZipFile(sys.argv[1]).read('header.json').decode())"
    header = json.loads(measure([program("inspect", "python"), "-c", read, log], folder).output)
    if header["status"] != "success":
        raise RuntimeError(f"Inspect failed: {header.get('error')}")
    [score] = header["results"]["scores"]
    if workload.tool == "gsm8k":
        return cost, score["scored_samples"] * EPOCHS * score["metrics"]["accuracy"]["value"]
    return cost, score["scored_samples"] * score["metrics"]["mean"]["value"]


def verifiers(workload: Workload, rollouts: int, folder: Path) -> tuple[Cost, float]:
    flags = ["-m", workload.model, "--client.base-url", workload.url, "--client.api-key-var", "SCRIPTED_API_KEY"]
    flags += ["-n", str(rollouts), "-c", str(workload.concurrency), "--no-push", "--no-rich"]
    flags += ["--env.taskset.tool", workload.tool, "--env.agent.runtime.type", "subprocess"]
    flags += ["--env.agent.harness.id", "bash" if workload.tool == "bash" else "null"]
    env = {"SCRIPTED_API_KEY": "-", "PYTHONPATH": str(HERE / "peers"), "PATH": f"{UV.parent}:/usr/bin:/bin"}
    env |= {"UV_DEFAULT_INDEX": WHEELS.as_uri(), "UV_FIND_LINKS": str(WHEELS), "UV_COMPILE_BYTECODE": "1"}
    cost = measure([program("verifiers", "vf-eval"), "on_verifiers", *flags], folder, env)
    [log] = folder.glob("outputs/*/traces.jsonl")
    traces = [trace for line in log.read_text().splitlines() for trace in json.loads(line)["traces"]]
    return cost, sum(reward["score"] for trace in traces for reward in trace["rewards"].values())
