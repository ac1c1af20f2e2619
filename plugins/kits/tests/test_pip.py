import asyncio
import os
import platform
import subprocess

import pydantic
import pytest

from rollcage.errors import SandboxError
from rollcage_kits import pip
from rollcage_kits.pip import PipKit
from rollcage_kits.python import PLACE, PythonKit

HOST = platform.machine().replace("arm64", "aarch64")
PACKAGE = f"pydantic=={pydantic.VERSION}"


@pytest.fixture(scope="session")
def python(lacking):
    try:
        return asyncio.run(PythonKit(PythonKit.Config()).pack(HOST))
    except SandboxError as error:
        lacking(str(error))


@pytest.fixture
def cache(python, tmp_path, monkeypatch, lacking):
    """An empty one, but for this machine's Python, which stands in for all that conda-forge would give."""
    (link := tmp_path / "cache" / "python").parent.mkdir()
    link.symlink_to(python.mounts[PLACE])

    async def pack(self, architecture):
        return type(python)({PLACE: link}, python.argv)

    monkeypatch.setattr(PythonKit, "pack", pack)
    monkeypatch.setattr(pip, "_cxx", lambda architecture: asyncio.sleep(0, link))
    return link.parent


@pytest.fixture
def pack(cache, lacking):
    async def pack(architecture=HOST, **config):
        try:
            packed = await PipKit(PipKit.Config(main="hello", packages=[PACKAGE], **config)).pack(architecture)
        except SandboxError as error:
            lacking(str(error))
        return next(folder for place, folder in packed.mounts.items() if "/pip-" in place)

    return pack


async def test_constraints_hold_an_indirect_dependency(pack, tmp_path):
    (pins := tmp_path / "my pins.txt").write_text("annotated-types==0.6.0\n")
    assert (await pack(constraints=pins) / "annotated_types-0.6.0.dist-info").is_dir()


async def test_it_is_built_once_for_the_sandboxs_platform_and_cached_by_content(pack, tmp_path, caplog):
    other = "aarch64" if HOST == "x86_64" else "x86_64"
    (source := tmp_path / "hello.py").write_text("print(1)")
    mask = os.umask(0o077)
    try:
        [folder] = set(await asyncio.gather(*(pack(other, files={"hello.py": source}) for _ in range(3))))
    finally:
        os.umask(mask)
    assert caplog.text.count("Installing") == 1
    assert list(folder.glob(f"pydantic_core/*.cpython-312-{other}-linux-gnu.so"))
    assert (folder / "__pycache__/hello.cpython-312.pyc").exists()
    assert all(path.stat().st_mode & 0o004 for path in [folder, *folder.rglob("*")])
    source.write_text("print(2)")
    assert (await pack(other, files={"hello.py": source}) / "hello.py").read_text() == "print(2)"
    assert (folder / "hello.py").read_text() == "print(1)"


async def test_a_failure_names_its_cause_and_leaves_no_folder(cache, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    with pytest.raises(SandboxError, match=r"Could not install pydantic<0 as wheels .* No solution"):
        await PipKit(PipKit.Config(main="hello", packages=["pydantic<0"])).pack(HOST)
    assert [path.name for path in cache.iterdir() if path.is_dir()] == ["python"]


async def test_the_installer_ends_with_its_caller(tmp_path):
    running = asyncio.create_task(pip.run_installer("sh", "-c", f"echo $$ >'{tmp_path}/pid'; exec sleep 600"))
    while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text().strip())):
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    assert state.strip()[:1] in ("", "Z")


@pytest.mark.parametrize("steps", range(1, 6))
async def test_the_installer_can_be_cancelled_at_any_step_of_its_start(cancel_after, steps):
    running = await cancel_after(steps, pip.run_installer("sleep", "600"))
    assert running.cancelled()


@pytest.mark.parametrize("config", [{"packages": ["-r /etc/passwd"]}, {"packages": ["a"], "files": {"../x": "x"}}])
def test_options_and_paths_that_lead_out_are_refused(config):
    with pytest.raises(pydantic.ValidationError):
        PipKit.Config(main="hello", **config)
