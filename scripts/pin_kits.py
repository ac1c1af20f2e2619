"""Rewrites the files that pin each agent's indirect dependencies, for the default versions of its harness.

Usage: scripts/pin_kits.py HARNESS...
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

import rollcage as rc
from rollcage_kits import NpmKit, PipKit
from rollcage_kits.npm import run_npm

_DESCRIPTIVE = ("funding", "license", "deprecated", "engines")  # installing needs none of these


def npm_lock(config: NpmKit.Config) -> str:
    """With a line for each package, its checksum, and no address."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "package.json").write_text(json.dumps({"private": True, "dependencies": config.packages}))
        problem = asyncio.run(run_npm(Path(folder), "--package-lock-only", "--omit-lockfile-registry-resolved"))
        if problem:
            sys.exit(problem)
        packages = json.loads(Path(folder, "package-lock.json").read_text())["packages"]
    lines = []
    for path, package in packages.items():
        if "resolved" in package:
            sys.exit(f"{path} does not come from the registry, so it cannot be pinned without its address.")
        needed = {key: value for key, value in package.items() if key not in _DESCRIPTIVE}
        lines.append(f"{json.dumps(path)}:{json.dumps(needed, separators=(',', ':'))}")
    return '{"lockfileVersion":3,"requires":true,"packages":{\n' + ",\n".join(lines) + "\n}}\n"


def pip_constraints(config: PipKit.Config) -> str:
    """Without the named packages themselves, whose version a user may choose."""
    named = [f"--no-emit-package={Requirement(text).name}" for text in config.packages]
    target = ["--python-version=3.12", "--python-platform=x86_64-manylinux_2_28", "--only-binary=:all:"]
    argv = [sys.executable, "-m", "uv", "pip", "compile", "-q", "--no-header", "--no-annotate", *target, *named, "-"]
    return subprocess.run(argv, input="\n".join(config.packages), stdout=subprocess.PIPE, text=True, check=True).stdout


def main(names: list[str]) -> None:
    for name in names or sys.exit(__doc__):
        harness = rc.find("harness", name)
        kit = harness(harness.Config()).kit()
        if isinstance(kit, NpmKit) and kit.config.lock:
            kit.config.lock.write_text(npm_lock(kit.config))
        elif isinstance(kit, PipKit) and kit.config.constraints:
            kit.config.constraints.write_text(pip_constraints(kit.config))
        else:
            sys.exit(f"The kit of {name} names no file of pins.")


if __name__ == "__main__":
    main(sys.argv[1:])
