"""A sandbox's pod, as it is sent to the API server."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import rollcage as rc
from rollcage.records import Json
from rollcage_kubernetes import containers
from rollcage_kubernetes.containers import HELPER, MAIN
from rollcage_kubernetes.services import FILES, Services
from rollcage_kubernetes.settings import KubernetesSettings

DEFAULT_IMAGE = "python:3.12-slim"
ARCHITECTURE = "kubernetes.io/arch"

_DEFAULTS = {"spec": {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}, "enableServiceLinks": False}}
_RESTORE_A_NETWORK = {"ALL", "NET_ADMIN", "SYS_ADMIN"}  # capabilities


def image_of(spec: rc.SandboxSpec, services: Services | None) -> str:
    return (services and services.main.get("image")) or spec.image or DEFAULT_IMAGE


def architecture(config: KubernetesSettings) -> str:
    """The nodes' processor, as Kubernetes names it."""
    selector = config.pod.get("spec", {}).get("nodeSelector", {}) | config.node_selector
    return str(selector.get(ARCHITECTURE, "amd64"))


def build(
    config: KubernetesSettings, spec: rc.SandboxSpec, kits: Mapping[str, Path], services: Services | None, inspect: bool
) -> Json:
    """The pod, but for its name, labels and owner. Where the template and Rollcage both set a field, Rollcage wins."""
    image = image_of(spec, services)
    main = _main(config, spec, image, services)
    helper = containers.helper(config.helper_image, cuts_network=spec.network != "open", awaits_files=bool(kits))
    # The kits, and their archives for a moment, count toward the whole pod's limit, which is the largest of these.
    helper["resources"] = containers.resources(spec, 2 * sum(map(_size_mb, kits.values())) if spec.disk_mb else 0)
    first = [helper]
    if inspect:
        first.append(containers.inspector(image) | {"resources": containers.resources(spec)})
    shared = {"rollcage-tools": containers.TOOLS} | {f"rollcage-kit-{number}": path for number, path in enumerate(kits)}
    volumes = [*shared]
    pod = _placement(config, has_kits=bool(kits))
    if services:
        containers.mount_shared([helper], {"rollcage-files": FILES})
        first += services.before_main(image)
        volumes += ["rollcage-files", *services.volumes]
        pod["hostAliases"] = [{"ip": "127.0.0.1", "hostnames": services.hosts}]
    containers.mount_shared([*first, main], shared)
    for container in (*first, main):
        container["terminationMessagePolicy"] = "FallbackToLogsOnError"
        container.setdefault("securityContext", {})["allowPrivilegeEscalation"] = False
    pod |= {
        "initContainers": first,
        "containers": [main],
        "volumes": [{"name": name, "emptyDir": {}} for name in volumes],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 2,  # the least that a kubelet gives
    }
    # The first keeps Rollcage's containers ahead of the template's, so that none runs before the network is cut.
    ours = {"metadata": {"annotations": spec.episode_labels()}, "spec": pod}
    whole: Json = functools.reduce(merged, [{"spec": {"initContainers": first}}, _DEFAULTS, config.pod, ours])
    return whole


def _main(config: KubernetesSettings, spec: rc.SandboxSpec, image: str, services: Services | None) -> Json:
    main: Json = {"name": MAIN, "image": image, "stdin": True, "resources": containers.resources(spec)}
    if spec.gpus:
        main["resources"]["limits"][config.gpu_resource] = str(spec.gpus)
    if services:
        main = merged(services.main, main)
    else:  # `exec` starts in the container's folder, and would fail once an agent had removed the image's own
        main |= {"command": containers.idle(ends_promptly=False), "workingDir": "/"}
    main.setdefault("securityContext", {}).update(runAsUser=0, runAsGroup=0)
    return main


def _placement(config: KubernetesSettings, *, has_kits: bool) -> Json:
    fields = {
        "imagePullSecrets": [{"name": name} for name in config.pull_secrets],
        "nodeSelector": config.node_selector | ({ARCHITECTURE: architecture(config)} if has_kits else {}),
        "tolerations": config.tolerations,
        "runtimeClassName": config.runtime_class,
    }
    return {key: value for key, value in fields.items() if value}


def merged(base: Any, over: Any) -> Any:
    """Tables are merged by key, and lists of tables by their entries' `name`, or else joined. Neither is changed."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    if not (isinstance(base, list) and isinstance(over, list) and all(isinstance(e, dict) for e in (*base, *over))):
        return over
    entries: dict[object, Json] = {}
    for number, entry in enumerate([*base, *over]):
        key = entry.get("mountPath") or entry.get("name") or number  # one volume may be mounted twice
        entries[key] = merged(entries.get(key), entry)
    return list(entries.values())


def breaches(pod: Json, *, has_network: bool) -> Iterator[str]:
    """What in a pod would undo its isolation. A template can add such things, and so can the cluster's policies."""
    spec = pod.get("spec", {})
    for volume in spec.get("volumes", ()):
        if any("serviceAccountToken" in source for source in volume.get("projected", {}).get("sources", ())):
            yield f"the volume {volume.get('name')} holds a service account's token"
    yield from (f"it has {key}" for key in ("hostPID", "hostIPC", "shareProcessNamespace") if spec.get(key))
    if has_network:
        return
    if spec.get("hostNetwork"):
        yield "it has hostNetwork, so it cannot have no network"
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        security = container.get("securityContext", {})
        added = {name.upper().removeprefix("CAP_") for name in security.get("capabilities", {}).get("add", ())}
        if container.get("name") != HELPER and (security.get("privileged") or added & _RESTORE_A_NETWORK):
            yield f"the container {container.get('name')} has the privileges to bring its network back"


@functools.cache
def _size_mb(kit: Path) -> int:
    """A kit's folder never changes. Each file takes at least a block."""
    return (sum(path.lstat().st_size + 4096 for path in kit.rglob("*")) >> 20) + 1
