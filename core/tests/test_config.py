"""Config from files and flags."""

from pathlib import Path

import pytest

from rollcage.config import sources
from rollcage.errors import UsageError
from rollcage.run.plan import Plan

TASKS = """
from __future__ import annotations
import rollcage as rc

@rc.taskset
def things(size: int = 1, name: str = "", tags: list[str] = [], rate=0.5, flag: bool = False):
    yield rc.Task(prompt="?")
"""


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "things.py").write_text(TASKS)
    tables = {"taskset": {"id": str(tmp_path / "things.py")}, "model": {"name": "openai/gpt-5"}}
    return lambda *settings: Plan(sources.override(tables, dict(map(sources.assignment, settings)))).resolved()


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("taskset.size=20", 20),
        ("taskset.name=007", "007"),
        ("taskset.name=1.50", "1.50"),
        ("taskset.name=[1]", "[1]"),
        ("taskset.name=a=b", "a=b"),
        ('taskset.tags=["a", "b"]', ["a", "b"]),
        ("taskset.tags=7", ["7"]),
        ("taskset.rate=2", 2.0),
        ("taskset.flag=true", True),
        ("sampling.stop=END", ["END"]),
        ("sampling.extra.top_k=20", 20),
        ("sampling.extra.template.think=false", False),
        ("model.price={input=1, output=2}", {"input": 1, "output": 2, "cache_read": None, "cache_write": None}),
        ("model.stream=false", False),
    ],
)
def test_a_value_is_read_as_its_field_wants(plan, setting, value):
    found = plan(setting)
    for key in setting.partition("=")[0].split("."):
        found = found[key]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("sampling.temprature=1", "Unknown key sampling.temprature. Did you mean sampling.temperature?"),
        ("sampling.top_k=1", "sampling.extra"),
        ("temperature=1", "Did you mean sampling.temperature?"),
        ("limts.turns=1", "Did you mean limits?"),
        ("taskset.sise=1", "Did you mean taskset.size?"),
        ("model.base_ulr=x", "Did you mean model.base_url?"),
        ("harness.typ=x", "Did you mean harness.type?"),
        ("harness.type=chta", "Did you mean chat?"),
        ("model.dialect=anthropik", "Did you mean anthropic?"),
        ("model.name=opnai/x", "Did you mean openai?"),
        ("model.name=openai", "openai/NAME"),
        ("taskset.size=many", "taskset.size: should be a valid integer"),
        ("run.concurrency=0", "run.concurrency: should be greater than 0"),
        ("limits.seconds=nan", "limits.seconds"),
        ("limits=3", "must be a table"),
        ("model.name.x=1", "not a table"),
        ("nothing", "KEY=VALUE"),
        ("model.base_url=localhost:8000", "http://localhost:8000/v1"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_way_out(plan, setting, complaint):
    with pytest.raises(UsageError) as refusal:
        plan(setting)
    assert complaint in str(refusal.value)


@pytest.mark.parametrize(
    "setting",
    [
        "model.base_url=https://me:hunter2@host/v1",
        "model.base_url=https://host/v1?api_key=hunter2",
        "model.api_key_env=sk-hunter2",
        "model.api_key=hunter2",
        "model.headers.Authorization=Bearer hunter2",
    ],
)
def test_a_secret_in_the_config_is_refused_and_not_repeated(plan, setting):
    with pytest.raises(UsageError) as refusal:
        plan(setting)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_from_windows_finds_the_taskset_beside_it(tmp_path, encoding):
    (tmp_path / "things.py").write_text(TASKS)
    (tmp_path / "a.toml").write_bytes('[taskset]\r\nid = "things.py"\r\nname = "é"\r\n'.encode(encoding))
    table = sources.read_file(tmp_path / "a.toml")["taskset"]
    assert (Path(table["id"]), table["name"]) == (tmp_path / "things.py", "é")


def test_broken_toml_names_its_line(tmp_path):
    (tmp_path / "a.toml").write_text("[model]\nname = openai\n")
    with pytest.raises(UsageError, match=r"a\.toml.*line 2"):
        sources.read_file(tmp_path / "a.toml")
