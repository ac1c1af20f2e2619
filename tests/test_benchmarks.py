"""The benchmarks' own parts, without the peers and without a clock."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks measure on Linux only")

PLAY = """
import sys
from contestants import Workload, floor, play, rollcage
from speed import scripted_model

with scripted_model() as url:
    for contestant in (floor, rollcage):
        print(play(contestant, Workload(url, sys.argv[1], int(sys.argv[2])), 2).cpu > 0)
"""


@pytest.fixture
def benchmarks(monkeypatch, tmp_path):
    monkeypatch.setenv("ROLLCAGE_BENCHMARK_HOME", str(tmp_path))
    monkeypatch.syspath_prepend(folder := Path(__file__).parents[1] / "benchmarks")
    return folder


@pytest.mark.parametrize(("tool", "calls"), [("none", 0), ("add", 4), ("bash", 3), ("page", 5)])
def test_the_floor_and_rollcage_score_on_each_workload(benchmarks, tool, calls):
    printed = subprocess.check_output([sys.executable, "-c", PLAY, tool, str(calls)], cwd=benchmarks, text=True)
    assert printed.split() == ["True", "True"]


def test_a_wrong_tool_result_or_a_spread_between_passes_shows(benchmarks):
    model, rows, speed = map(importlib.import_module, ("model", "rows", "speed"))
    messages = [{"role": "user", "content": "7"}, {"role": "tool", "content": "1"}]
    assert model.reply({"model": "add-1", "messages": messages})["content"] == "7"
    assert "wrong" in model.reply({"model": "page-1", "messages": messages})["content"]
    passes = [rows.Finding("lead", value) for value in (25, 18, 19)]
    assert speed.line("W1", passes) == "| W1 | lead | 19 | 18 to 25 |"
