"""Runs a command with an empty environment and a scratch home, and with only loopback where the system allows."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile

SET_INTERFACE_FLAGS = 0x8914
UP = 0x1


def namespace() -> list[str]:
    command = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--map-root-user", "--net"]
    try:
        subprocess.run([*command, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        print("No network namespace can be made here, so the network stays as it is.", file=sys.stderr)
        return []
    return [*command, sys.executable, __file__, "--inside"]


def main(command: list[str]) -> int:
    if command[0] == "--inside":
        with socket.socket() as control:
            fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
        os.execvp(command[1], command[1:])
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "CI") or name.startswith("ROLLCAGE_")}
    with tempfile.TemporaryDirectory(prefix="home-") as home:
        # Any user is root in here, and pytest would take the real root's folder for its own.
        own = {"HOME": home, "USER": f"confined{os.geteuid()}"}
        return subprocess.call([*namespace(), *command], env={**kept, **own, "LANG": "C.UTF-8"})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
