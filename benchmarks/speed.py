"""Rollcage against the floor, its peers and bare agents, on a scripted model. Prints a table in Markdown."""

import argparse
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import chart
import environments
from contestants import HERE, Workload, inspect, play, rollcage_on_inspect
from meter import Finding
from rows import CONTESTANTS, ROWS, Row

RACES = ("w1", "w2", "w3", "w4")


@contextmanager
def scripted_model() -> Iterator[str]:
    with subprocess.Popen([sys.executable, HERE / "model.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def find_docker() -> bool:
    """The one of `.ci/engines`, or else yours with the image that ROLLCAGE_BENCHMARK_IMAGE names."""
    if file := os.environ.get("ROLLCAGE_TEST_RUNTIMES"):
        tables = tomllib.loads(Path(file).read_text())
        os.environ.update(tables["env"], ROLLCAGE_BENCHMARK_IMAGE=tables["docker"]["image"])
    if compose := shutil.which("docker-compose"):  # Inspect calls it as a plugin, and the home is a scratch one
        (plugins := Path.home() / ".docker/cli-plugins").mkdir(parents=True)
        (plugins / "docker-compose").symlink_to(compose)
    return "ROLLCAGE_BENCHMARK_IMAGE" in os.environ


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def line(title: str, passes: Sequence[Finding]) -> str:
    values = sorted(finding.value for finding in passes)
    median = statistics.median(values)
    spread = f"{figure(values[0])} to {figure(values[-1])}" if values[1:] else ""
    return f"| {title} | {passes[0].label} | {figure(median)} | {spread} |"


def report(row: Row, url: str, passes: int) -> dict[str, float]:
    """Prints a row's lines, and returns its medians."""
    found = defaultdict[str, list[Finding]](list)
    for _ in range(1 if row.once else passes):
        for finding in row.measure(url):
            found[finding.label].append(finding)
    for number, findings in enumerate(found.values()):
        print(line("" if number else row.title, findings), flush=True)
    return {label: statistics.median(finding.value for finding in findings) for label, findings in found.items()}


def versions() -> str:
    wanted = {
        "core": ["rollcage", "aiohttp", "pydantic"],
        "inspect": ["inspect-ai", "openai"],
        "verifiers": ["verifiers"],
    }
    named = [f"{name} {environments.packages(place)[name]}" for place, names in wanted.items() for name in names]
    return f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}, {', '.join(named)}."


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the CPU of W1 to W4")
    arguments = parser.parse_args()
    os.environ["XDG_CACHE_HOME"] = str(environments.CACHE)
    names = arguments.rows or list(ROWS)
    if unknown := set(names) - set(ROWS):
        parser.error(f"there is no row named {unknown.pop()}")
    present = {None: True, "docker": find_docker(), "bubblewrap": bool(shutil.which("bwrap"))}
    present["Docker and Harbor"] = present["docker"] and environments.HARBOR.exists()
    for name in list(names):
        if not present[ROWS[name].needs]:
            print(f"Skipping {name}, which needs {ROWS[name].needs}: run under .ci/engines.", file=sys.stderr)
            names.remove(name)
    if "gsm8k" in names and "ROLLCAGE_TEST_DATA" not in os.environ:
        print("Skipping GSM8K: set ROLLCAGE_TEST_DATA to a folder with gsm8k/test.jsonl.", file=sys.stderr)
        names.remove("gsm8k")
    print(f"{versions()}\n\n| Workload | Measure | Median | Passes |\n|---|---|--:|--:|", flush=True)
    with scripted_model() as url:
        for name, contestant in CONTESTANTS.items():  # caches and bytecode, which a first run would pay for
            if name == "Rollcage" or set(names) & {*RACES, "container"}:
                play(contestant, Workload(url, "bash", 3), 1)
        for contestant in (rollcage_on_inspect, inspect) if "gsm8k" in names else ():
            play(contestant, Workload(url, "gsm8k"), 2)
        medians = {name: report(ROWS[name], url, arguments.passes) for name in names}
    if arguments.chart:
        races = {ROWS[name].title: medians[name] for name in RACES if name in medians}
        costs = {title: {who: race[f"{who}, CPU ms"] for who in CONTESTANTS} for title, race in races.items()}
        arguments.chart.write_text(chart.draw(costs, figure))


if __name__ == "__main__":
    main()
