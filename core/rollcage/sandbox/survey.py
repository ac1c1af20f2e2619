"""Lists what a copy of a sandbox's disk would not hold. Like the guest, it is one file for Python 3.8.

It prints a JSON object: a description of each thing, by a key that changes whenever the thing does.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

KERNELS_OWN = ("proc", "sysfs", "devpts", "cgroup", "cgroup2", "securityfs", "debugfs", "tracefs", "bpf", "autofs")
MOST_FILES = 100_000


def read(path: str) -> bytes:
    return Path(path).read_bytes()


def processes(mark: bytes, isolated: bool) -> Iterator[tuple[str, str]]:
    """Where sandboxes share a guest, a process counts if it has this sandbox's mark, or is an orphan with none."""
    for pid in [folder.name for folder in Path("/proc").glob("[0-9]*")]:
        with contextlib.suppress(OSError):
            words = read(f"/proc/{pid}/cmdline").replace(b"\0", b" ").decode(errors="replace").strip()
            fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
            if not words or words.startswith("rollcage-") or int(pid) == os.getpid():
                continue
            if not isolated:
                variables = read(f"/proc/{pid}/environ")
                is_orphan = int(fields[1]) == os.getppid() and mark.partition(b"=")[0] not in variables
                if not (is_orphan or mark in variables):
                    continue
            yield f"{pid} {fields[19].decode()}", f"left a process running ({words[:100]})"


def other_disks() -> Iterator[str]:
    for line in read("/proc/self/mounts").splitlines():
        _, escaped, kind, options = line.split(b" ")[:4]
        place = os.fsdecode(escaped.decode("unicode_escape").encode("latin-1"))
        is_kernels = kind.decode() in KERNELS_OWN or (place + "/").startswith(("/proc/", "/sys/"))
        if place != "/" and options.startswith(b"rw") and not is_kernels:
            yield place


def files() -> Iterator[tuple[str, str]]:
    """Those on any other disk than the root's, such as a volume, `/dev/shm` or a container's `/etc/hosts`."""
    pending = sorted(set(other_disks()))
    for count, path in enumerate(pending):
        if count > MOST_FILES:
            sys.exit(f"there are over {MOST_FILES:,} files outside its root disk")
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                # The link's own files are so named, where it can reconnect.
                pending += [str(child) for child in Path(path).iterdir() if not child.name.startswith(".rollcage-")]
            changed = status.st_ctime_ns if stat.S_ISREG(status.st_mode) else 0
            key = f"{path} {status.st_mode} {status.st_uid} {changed}"
            yield key, f"changed {path}, which is not on the sandbox's own disk"


if __name__ == "__main__":
    is_isolated = sys.argv[2] == "isolated"
    found = dict(processes(sys.argv[1].encode(), is_isolated))
    print(json.dumps({**found, **(dict(files()) if is_isolated else {})}))
