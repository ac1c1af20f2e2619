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


def pip(*arguments: str) -> None:
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    done = subprocess.run([*command, "-c", "constraints.txt", *arguments], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}Setting up {VENV} failed.")


def install(*arguments: str) -> None:
    """With uv, which takes a fifth of the time. It ignores pip's settings, so pip does whatever those may decide."""
    settings = subprocess.run([PYTHON, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    if ".index-url=" in settings or ".no-index=" in settings or any(word.startswith("torch") for word in arguments):
        return pip(*arguments)
    uv = [str(VENV / "bin" / "uv"), "pip", "install", "--quiet", "--python", str(PYTHON), "-c", "constraints.txt"]
    return pip(*arguments) if subprocess.run([*uv, *arguments], cwd=ROOT, capture_output=True).returncode else None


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
            script = VENV / "bin" / "pip"
            if not (PYTHON.exists() and script.exists() and str(VENV) in script.read_text()):  # new, or moved
                create()
            pip("hatchling", "editables", "uv")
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
