"""The measures. Each takes the scripted model's address, makes one pass, and yields what it found."""

import json
import os
import resource
import signal
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import agents
import environments
import setups
from contestants import (
    HERE,
    ROLLCAGE,
    Contestant,
    Workload,
    floor,
    inspect,
    play,
    rollcage,
    rollcage_command,
    rollcage_on_inspect,
    slope,
    verifiers,
)
from meter import Cost, Finding, measure

CONTESTANTS: dict[str, Contestant] = {"floor": floor, "Rollcage": rollcage, "Inspect": inspect, "verifiers": verifiers}
CROWD = 10_000
EPISODES = 1_000_000


def _race(workload: Workload, sizes: Mapping[str, tuple[int, int]], per: int = 1) -> Iterator[Finding]:
    costs = {name: slope(CONTESTANTS[name], workload, sizes[name]) / per for name in CONTESTANTS}
    yield from (Finding(f"{name}, CPU ms", cost) for name, cost in costs.items())
    yield Finding("Inspect ÷ Rollcage", costs["Inspect"] / costs["Rollcage"])
    yield Finding("Rollcage ÷ floor", costs["Rollcage"] / costs["floor"])


def w1(url: str) -> Iterator[Finding]:
    sizes = {"floor": (500, 15_500), "Rollcage": (500, 10_500), "Inspect": (50, 850), "verifiers": (1, 7)}
    yield from _race(Workload(url), sizes)


def w2(url: str) -> Iterator[Finding]:
    sizes = {"floor": (100, 3_100), "Rollcage": (100, 2_100), "Inspect": (20, 220), "verifiers": (1, 5)}
    yield from _race(Workload(url, "add", 4), sizes)


def w3(url: str) -> Iterator[Finding]:
    sizes = {"floor": (50, 350), "Rollcage": (50, 350), "Inspect": (20, 170), "verifiers": (1, 7)}
    yield from _race(Workload(url, "bash", 3), sizes)


def container(url: str) -> Iterator[Finding]:
    workload = Workload(url, "bash", 3, concurrency=8, image=os.environ["ROLLCAGE_BENCHMARK_IMAGE"])
    ours, theirs = slope(rollcage, workload, (8, 40), "wall"), slope(inspect, workload, (8, 24), "wall")
    yield Finding("Rollcage, wall ms", ours)
    yield Finding("Inspect, wall ms", theirs)
    yield Finding("Inspect ÷ Rollcage", theirs / ours)


def w4(url: str) -> Iterator[Finding]:
    workload = Workload(url, "page", 200, concurrency=1)
    sizes = {"floor": (1, 11), "Rollcage": (1, 11), "Inspect": (1, 3), "verifiers": (1, 2)}
    yield from _race(workload, sizes, per=200)
    each = []
    for turns in (200, 2000):
        with tempfile.TemporaryDirectory() as name:
            if rollcage(replace(workload, calls=turns), 1, Path(name))[1] != 1:
                raise RuntimeError(f"the rollout of {turns} turns did not score")
            each.append(Path(name, "run/episodes.jsonl").stat().st_size / turns)
    yield Finding("stored bytes a turn, at 2,000 turns ÷ at 200", each[1] / each[0])


def changing_prompt(url: str) -> Iterator[Finding]:
    stored, peaks = {}, {}
    for turns in (1, 500, 2000):
        agent = json.dumps([sys.executable, str(HERE / "changing_agent.py"), str(turns)])
        more = ("--harness=command", "--runtime=subprocess", f"--set=harness.command={agent}")
        with tempfile.TemporaryDirectory() as name:
            cost, reward = rollcage(Workload(url), 1, Path(name), more=more)
            if reward != 1:
                raise RuntimeError(f"the rollout of {turns} turns did not score")
            stored[turns] = Path(name, "run/episodes.jsonl").stat().st_size / 2**20
            peaks[turns] = cost.peak_bytes / 2**20
    for turns in (500, 2000):
        yield Finding(f"{turns:,} turns, MiB stored", stored[turns])
        yield Finding(f"{turns:,} turns, MiB of memory over that of one turn", peaks[turns] - peaks[1])


def gsm8k(url: str) -> Iterator[Finding]:
    ours, theirs = (slope(runner, Workload(url, "gsm8k"), (20, 2638)) for runner in (rollcage_on_inspect, inspect))
    yield Finding("Rollcage, CPU ms", ours)
    yield Finding("Inspect, CPU ms", theirs)
    yield Finding("Inspect ÷ Rollcage", theirs / ours)


def gateway(url: str) -> Iterator[Finding]:
    with tempfile.NamedTemporaryFile() as result:
        agent = json.dumps([sys.executable, str(HERE / "caller.py"), url, result.name])
        more = ("--harness=command", "--runtime=subprocess", f"--set=harness.command={agent}")
        play(partial(rollcage, more=more), Workload(url), 1)
        times = {way: statistics.quantiles(values, n=100) for way, values in json.load(result).items()}
    for way in ("relayed", "translated"):
        yield Finding(f"{way}, added median ms", times[way][49] - times["direct"][49])
        yield Finding(f"{way}, added p99 ms", times[way][98] - times["direct"][98])


def crowd(url: str) -> Iterator[Finding]:
    few, many = Workload(url, "hold", 32), Workload(url, "hold", CROWD, CROWD)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))  # as most machines have it
    try:
        base, calm, crowded = play(rollcage, few, 32), play(rollcage, few, 20_000), play(rollcage, many, 20_000)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    yield Finding("MiB each", (crowded.peak_bytes - base.peak_bytes) / CROWD / 2**20)
    yield Finding("CPU a rollout ÷ that at 32", (crowded.cpu - base.cpu) / (calm.cpu - base.cpu))


def million(url: str) -> Iterator[Finding]:
    small = EPISODES // 20
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        command = rollcage_command(Workload(url))
        first, _ = _interrupted(command, Path(one), url, small)
        whole, _ = _interrupted(command, Path(other), url, EPISODES)
        _, seconds = _interrupted([ROLLCAGE, "resume", "run", "--json"], Path(other), url, 1)
    before, after = (json.loads(cost.output) for cost in (first, whole))
    if after["errors"] or after["mean_reward"] != 1:
        raise RuntimeError(f"not every episode scored: {after}")
    growth = (whole.peak_bytes - first.peak_bytes) / (after["episodes"] - before["episodes"])
    yield Finding("peak memory, bytes an episode", growth)
    yield Finding("seconds until resume calls the model", seconds)


def _interrupted(command: list[str | Path], folder: Path, url: str, calls: int) -> tuple[Cost, float]:
    """Its cost, and the seconds until it had made so many model calls."""

    def count() -> int:
        with urllib.request.urlopen(f"{url}/calls") as response:
            return int(response.read())

    goal, moments = count() + calls, [time.perf_counter()]

    def interrupt(pid: int) -> None:
        while count() < goal and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(0.1)
        moments.append(time.perf_counter())
        os.kill(pid, signal.SIGINT)

    return measure(command, folder, meanwhile=interrupt, status=130), moments[1] - moments[0]


def workers(url: str) -> Iterator[Finding]:
    pools = (partial(rollcage, more=(f"--workers={count}",)) for count in (1, 2))
    one, two = (slope(pool, Workload(url, "heavy"), (32, 432), "wall") for pool in pools)
    yield Finding("two workers' rate ÷ one's", one / two)


def help_text(url: str) -> Iterator[Finding]:
    programs = ROLLCAGE, environments.program("inspect", "inspect")
    ours, theirs = (min(measure([program, "--help"], HERE).cpu for _ in range(3)) for program in programs)
    yield Finding("Rollcage, CPU ms", 1000 * ours)
    yield Finding("Inspect ÷ Rollcage", theirs / ours)


def size(url: str) -> Iterator[Finding]:
    ours, theirs = (len(environments.packages(name)) for name in ("core", "inspect-alone"))
    yield Finding("packages", ours)
    yield Finding("packages, Inspect ÷ Rollcage", theirs / ours)
    yield Finding("MB", megabytes := environments.megabytes("core"))
    yield Finding("MB, Inspect ÷ Rollcage", environments.megabytes("inspect-alone") / megabytes)


class Row(NamedTuple):
    """One benchmark, whose findings are a group of the table's lines."""

    title: str
    measure: Callable[[str], Iterator[Finding]]
    once: bool = False
    """For one that takes very long, or cannot vary."""
    needs: str | None = None
    """What it is skipped without."""


ROWS = {
    "w1": Row("W1: one turn", w1),
    "w2": Row("W2: four tool calls", w2),
    "w3": Row("W3: three shell commands", w3),
    "container": Row("W3 in Docker", container, needs="docker"),
    "w4": Row("W4: a turn out of 200", w4),
    "changing": Row("A system prompt that changes each turn", changing_prompt, once=True),
    "claude-code": Row("Claude Code", partial(agents.against_bare, "claude-code"), needs="bubblewrap"),
    "pi": Row("pi", partial(agents.against_bare, "pi"), needs="bubblewrap"),
    "codex": Row("Codex", partial(agents.against_bare, "codex"), needs="bubblewrap"),
    "openclaw": Row("OpenClaw", partial(agents.against_bare, "openclaw"), once=True, needs="bubblewrap"),
    "look-ahead": Row("From a free slot to the first call", agents.look_ahead, needs="docker"),
    "group": Row("A group of 16 on bubblewrap", partial(setups.group, "bubblewrap"), once=True, needs="bubblewrap"),
    "docker-group": Row("A group of 16 on Docker", partial(setups.group, "docker"), once=True, needs="docker"),
    "harbor": Row("A small Harbor task", setups.harbor_task, needs="Docker and Harbor"),
    "gsm8k": Row("Inspect's own GSM8K task", gsm8k),
    "gateway": Row("A call through link and gateway", gateway),
    "crowd": Row("10,000 in flight", crowd),
    "million": Row("1,000,000 episodes", million, once=True),
    "workers": Row("A CPU-heavy reward", workers),
    "help": Row("`--help`", help_text),
    "size": Row("The core, installed", size, once=True),
}
