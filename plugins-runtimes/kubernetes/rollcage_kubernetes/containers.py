"""The containers that Rollcage puts in a pod. They run a BusyBox that the helper brings, so an image needs nothing.

helper     runs first. It cuts the network, and stays until the host has sent it the kits, which only it can write to.
inspector  reports the image's user and work folder, in the first pods of an image. The API has no other way to tell.
main       is the sandbox. It runs as root, so that the guest can become any user.
"""

from collections.abc import Sequence

import rollcage as rc
from rollcage.contracts import Box
from rollcage.records import Json

MAIN, HELPER, INSPECTOR = "main", "rollcage-helper", "rollcage-inspector"
TOOLS = "/.rollcage-tools"
BUSYBOX = f"{TOOLS}/busybox"
DELIVERED = "/tmp/delivered"
"""The file whose appearance lets the helper end."""

# In a node's own network this would cut off the node. The policy of a cluster can put a pod there unasked.
_CUT_NETWORK = """
[ "$POD_IP" != "$NODE_IP" ] || { echo "the pod is in its node's network, so it cannot have none"; exit 1; }
others() { ip -o link | grep -v '^[0-9]*: lo:' || true; }
for device in $(others | cut -d: -f2 | cut -d@ -f1); do ip address flush dev $device; ip link set $device down; done
ip -o link | grep -q ': lo:'
if others | grep '[<,]UP[,>]'; then echo 'the network of the pod could not be cut'; exit 1; fi
"""
_AWAIT_FILES = f"until [ -e {DELIVERED} ]; do sleep 0.05; done"
_INSPECT = f"""
uid=$({BUSYBOX} id -u) usual=/
[ ! -r /etc/passwd ] || while IFS=: read -r _ _ id _ _ home _; do [ "$id" != $uid ] || usual=$home; done </etc/passwd
[ "$HOME" != "$usual" ] || HOME=
printf '%s\\n' "$uid:$({BUSYBOX} id -g)" "$(pwd)" "$HOME" end >/dev/termination-log
"""
# It waits on an input that never comes, and meanwhile collects orphans.
_IDLE = f"exec 3<&0; while :; do read -r _ <&3 || {BUSYBOX} sleep 60 & wait; done"


def escaped(text: str) -> str:
    """Kubernetes would expand `$(NAME)` in a container's command."""
    return text.replace("$", "$$")


def shell(script: str) -> list[str]:
    return [BUSYBOX, "sh", "-c", escaped(script)]


def idle(*, ends_promptly: bool) -> list[str]:
    """The sandbox's first process. Unless it `ends_promptly`, it ignores SIGTERM, so that no agent can end it."""
    return shell(f"trap exit TERM; {_IDLE}" if ends_promptly else _IDLE)


def helper(image: str, *, cuts_network: bool, awaits_files: bool) -> Json:
    steps = ["set -e", f"cp /bin/busybox {BUSYBOX}"]
    steps += [_CUT_NETWORK] if cuts_network else []
    steps += [_AWAIT_FILES] if awaits_files else []
    addresses = {"POD_IP": "status.podIP", "NODE_IP": "status.hostIP"}
    return {
        "name": HELPER,
        "image": image,
        "command": ["/bin/busybox", "sh", "-c", escaped("\n".join(steps))],
        "env": [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in addresses.items()],
        "securityContext": {"runAsUser": 0, "capabilities": {"add": ["NET_ADMIN"] if cuts_network else []}},
    }


def inspector(image: str) -> Json:
    return {"name": INSPECTOR, "image": image, "command": shell(_INSPECT)}


def inspected(report: str) -> Box:
    """The image's settings, from the inspector's last words. Its variables reach commands without help."""
    user, workdir, home, _ = report.splitlines()
    return Box(
        workdir=Box.workdir if workdir == "/" else workdir,
        user=None if user == "0:0" else user,
        env={"HOME": home} if home else {},
        lacks_workdir=workdir == "/",
    )


def resources(spec: rc.SandboxSpec, more_disk_mb: int = 0) -> Json:
    """Requests equal limits, so a node that is short of memory does not take it from a sandbox within its own."""
    amounts = {
        "cpu": spec.cpus and f"{max(round(spec.cpus * 1000), 1)}m",
        "memory": spec.memory_mb and f"{spec.memory_mb}Mi",
        "ephemeral-storage": spec.disk_mb and f"{spec.disk_mb + more_disk_mb}Mi",
    }
    limits = {name: amount for name, amount in amounts.items() if amount}
    return {"limits": limits, "requests": dict(limits)}


def mount_shared(containers: Sequence[Json], volumes: dict[str, str]) -> None:
    """Give each container these volumes, by name and path. Only the helper may write to them."""
    for container in containers:
        read_only = container["name"] != HELPER
        mounts = [{"name": name, "mountPath": path, "readOnly": read_only} for name, path in volumes.items()]
        container["volumeMounts"] = [*container.get("volumeMounts", ()), *mounts]
