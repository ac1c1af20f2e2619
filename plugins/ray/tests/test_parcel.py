import pytest

from rollcage.errors import UsageError
from rollcage_ray import parcel

FILES = ["tasks.py", "near.py", "kit/__init__.py", "kit/deep/a.py", "data/a.csv", "data/.git/x", ".env", "runs/x.py"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in FILES:
        (path := tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
        path.chmod(0o750)
    monkeypatch.chdir(tmp_path / "home")
    return tmp_path / "home"


@pytest.mark.parametrize(
    ("taskset", "include", "shipped"),
    [
        ("{}/tasks.py:main", [], FILES[:4]),
        ("{}/tasks.py:main", ["data/*.csv"], FILES[:5]),
        ("{}/data/a.csv", [], ["a.csv"]),
        ("{}/data", [], ["data/a.csv"]),
        ("gsm8k", ["data"], ["data/a.csv"]),
    ],
)
def test_only_what_the_taskset_needs_is_shipped(home, tmp_path, taskset, include, shipped):
    far, tables = tmp_path / "far", {"taskset": {"id": taskset.format(home), "n": 1}}
    moved = parcel.pack(taskset.format(home), include).unpack(far, tables)
    files = [path for path in far.rglob("*") if path.is_file()]
    assert sorted(str(path.relative_to(far)) for path in files) == sorted(shipped)
    assert all(path.read_text().endswith(path.name) and path.stat().st_mode & 0o777 == 0o750 for path in files)
    assert moved["taskset"] == {"id": taskset if taskset == "gsm8k" else f"{far}/{taskset.split('/')[-1]}", "n": 1}


@pytest.mark.parametrize("pattern", ["nothing*", "../home/.env", "/etc", "", "."])
def test_a_pattern_must_match_inside_the_folder(home, pattern):
    with pytest.raises(UsageError, match="matches nothing inside"):
        parcel.pack(f"{home}/tasks.py:main", [pattern])


def test_too_much_is_refused(home):
    with (home / "big").open("wb") as file:
        file.truncate(parcel.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="over 256 MiB"):
        parcel.pack("gsm8k", ["big"])
