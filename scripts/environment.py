"""Sets up `.venv` in the checkout, with the core, the plugins and the named dependency groups. Needs no root."""

import fcntl
import hashlib
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
PROJECTS = [ROOT, *sorted(path.parent for path in ROOT.glob("plugins*/*/pyproject.toml"))]


def create() -> None:
    try:
        import ensurepip  # noqa: F401
    except ImportError:  # Debian ships it apart from Python
        venv.create(VENV, symlinks=True, clear=True)
        if subprocess.call([sys.executable, "-m", "pip", "--python", PYTHON, "install", "-q", "pip"], stdout=2):
            sys.exit("This Python has neither ensurepip nor pip. On Debian and Ubuntu, install python3-venv.")
    else:
        venv.create(VENV, symlinks=True, clear=True, with_pip=True)


def install(*arguments: str) -> None:
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    done = subprocess.run([*pip, "-c", "constraints.txt", *arguments], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}Setting up {VENV} failed.")


def stamp(group: str) -> Path:
    """A file that exists once `group` is installed, for this checkout's place and its present requirements."""
    inputs = [ROOT / "constraints.txt", *(project / "pyproject.toml" for project in PROJECTS)]
    digest = hashlib.sha256(b"".join(bytes(path) + path.read_bytes() for path in inputs))
    return VENV / f"installed-{group}-{digest.hexdigest()[:12]}"


def main(groups: list[str]) -> None:
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (PYTHON.exists() and stamp("rollcage").exists()):
            print(f"Installing Rollcage and its plugins in {VENV}", file=sys.stderr)
            pip = VENV / "bin" / "pip"
            if not (PYTHON.exists() and pip.exists() and str(VENV) in pip.read_text()):  # new, or the checkout moved
                create()
            install("hatchling", "editables")
            install("--no-build-isolation", *(f"--editable={project}" for project in PROJECTS))
            stamp("rollcage").touch()
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
        for group in groups:
            if not stamp(group).exists():
                print(f"Installing the {group} dependencies", file=sys.stderr)
                install(*declared[group])
                stamp(group).touch()


if __name__ == "__main__":
    main(sys.argv[1:])
