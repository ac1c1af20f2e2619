"""Packs pi's kit and prints the folder of kits. scripts/test runs this first, as the confined tests cannot download."""

import asyncio
import sys

from boxes import unavailable

import rollcage as rc
from rollcage.errors import SandboxError

if __name__ == "__main__" and not unavailable():
    pi = rc.find("harness", "pi")
    try:
        packed = asyncio.run(pi(pi.Config()).kit().pack("x86_64"))
    except SandboxError as error:
        sys.exit(str(error))
    print(next(iter(packed.mounts.values())).parent)
