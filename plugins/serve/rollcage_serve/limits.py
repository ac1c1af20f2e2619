"""How much a server takes and remembers."""

import contextlib
import resource

BODY_BYTES = 32 << 20
BODY_SECONDS = 120
DEPTH = 100
HELD_BYTES = 1 << 30  # of all the jobs under way
REPLIES = 4096
REPLY_BYTES = 128 << 20
CANCELS = 1 << 16  # an id has at most 128 bytes


def raise_open_files_limit() -> None:
    """Each episode in flight holds a socket, and the usual soft limit is 256 or 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 16 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
