"""What in a Compose file would mean something else in a pod, whose containers share one network address."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rollcage.records import Json
from rollcage_kubernetes.containers import MAIN

_TRANSLATED = {"image", "command", "entrypoint", "environment", "working_dir", "user", "stdin_open", "tty", "volumes"}
_TRANSLATED |= {"depends_on", "healthcheck", "restart", "networks", "hostname", "expose", "cpus", "mem_limit", "deploy"}
_OF_NO_EFFECT = {"labels", "init", "pull_policy", "stop_grace_period", "stop_signal", "logging"}
_HOST = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")
_NUMERIC_USER = re.compile(r"(\d+|root)(:(\d+|root))?")


def health_test(check: Mapping[str, Any]) -> list[str]:
    """A health check's `test`, or nothing if it has none."""
    test = list(check.get("test", ()))
    return [] if check.get("disable") or test == ["NONE"] else test


def awaited(services: Mapping[str, Json], condition: str) -> set[str]:
    """The services that another depends on with this condition."""
    needs = (need for service in services.values() for need in service.get("depends_on", {}).items())
    return {name for name, how in needs if how["condition"] == condition}


def problems(services: Mapping[str, Json], hosts: Sequence[str]) -> Iterator[str]:
    for name, service in services.items():
        yield from (f"the service {name} {problem}" for problem in (*_of_service(name, service), *_of_mounts(service)))
    for name in sorted(awaited(services, "service_healthy")):
        if not health_test(services[name].get("healthcheck", {})):
            yield f"the service {name} needs a healthcheck in the file, since Kubernetes ignores its image's"
    for (first, one), (second, other) in itertools.combinations(services.items(), 2):
        if not one.get("networks", {}).keys() & other.get("networks", {}).keys():
            yield f"{first} and {second} share no network, and a pod cannot keep its containers apart"
        for port in sorted(set(one.get("expose", ())) & set(other.get("expose", ()))):
            yield f"{first} and {second} both expose the port {port}, and a pod's containers share their ports"
    for host in hosts:
        if not _HOST.fullmatch(host):
            yield f"the name {host} may have only letters, digits, dots and hyphens"


def _of_service(name: str, service: Json) -> Iterator[str]:
    if "build" in service:
        yield "is built, and a cluster builds nothing. Push its image to a registry, and name that"
    for key, value in service.items():
        if value and key not in _TRANSLATED | _OF_NO_EFFECT and not key.startswith("x-"):
            yield f"sets {key}, which a pod's container cannot honour"
    if service.get("entrypoint") == []:
        yield "empties its entrypoint. Give the whole command as the entrypoint"
    if name != MAIN and not _NUMERIC_USER.fullmatch(service.get("user", "0")):
        yield f"runs as {service['user']}, and Kubernetes needs a user's number"
    if MAIN in service.get("depends_on", {}):
        yield f"depends on {MAIN}, which starts last"
    if any((options or {}).keys() - {"aliases"} for options in service.get("networks", {}).values()):
        yield "has network settings other than aliases"
    if not _only_limits(service.get("deploy", {})):
        yield "sets more under deploy than limits on cpus and memory"


def _of_mounts(service: Json) -> Iterator[str]:
    for mount in service.get("volumes", ()):
        if mount["type"] not in ("bind", "volume") or "subpath" in mount.get("volume", {}):
            yield f"mounts {mount['target']}, which is neither a whole volume nor a file or folder"


def _only_limits(deploy: Json) -> bool:
    resources = deploy.get("resources", {})
    others = [value for key, value in (deploy | resources).items() if key not in ("resources", "limits")]
    return not any(others) and resources.get("limits", {}).keys() <= {"cpus", "memory"}
