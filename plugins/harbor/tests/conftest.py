import pytest

PYTHON = "localhost/rollcage-python:test"
OFFLINE = f'[environment]\ndocker_image = "{PYTHON}"\nnetwork_mode = "no-network"\n'


@pytest.fixture(autouse=True)
def _own_copies(monkeypatch, tmp_path, request):
    if "engine" not in request.fixturenames:  # those share the user's kits, which take seconds to make
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def write(tmp_path):
    """Writes a task whose tests pass if `check` does. A file that is None is left out."""

    def write(name="task", toml=OFFLINE, check="test -e done", solve="touch done", files=None):
        test = f"#!/bin/bash\nif {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
        usual = {"task.toml": toml, "instruction.md": name, "tests/test.sh": test, "solution/solve.sh": solve}
        for path, content in (usual | (files or {})).items():
            if content is not None:
                (file := tmp_path / "tasks" / name / path).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "tasks" / name

    write.offline = OFFLINE
    write.root = tmp_path / "tasks"
    return write
