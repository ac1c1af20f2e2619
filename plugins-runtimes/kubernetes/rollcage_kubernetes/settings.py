"""The `[runtime]` table of the runtime `kubernetes`."""

from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from rollcage.contracts import RuntimeSettings


class KubernetesSettings(RuntimeSettings):
    """Where the cluster is, and what its pods are like."""

    kubeconfig: Path | None = None
    """By default `$KUBECONFIG`, then `~/.kube/config`, then the service account of the pod that Rollcage runs in."""
    context: str | None = None
    """By default the kubeconfig's current one."""
    namespace: str | None = Field(default=None, pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    """By default the context's, or that of the pod that Rollcage runs in."""
    helper_image: str = "busybox:1.37-musl"
    """Prepares each pod. It must have a statically linked `/bin/busybox`."""
    pull_secrets: list[str] = Field(default_factory=list)
    """The names of the namespace's secrets that images are pulled with."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[dict[str, Any]] = Field(default_factory=list)
    runtime_class: str | None = None
    """Such as `gvisor`."""
    gpu_resource: str = "nvidia.com/gpu"
    """What `gpus` counts."""
    pod: dict[str, Any] = Field(default_factory=dict)
    """A pod template, with `metadata` and `spec`, for all else. The sandbox is its container `main`."""
    lease_seconds: float = Field(default=600, ge=3, le=86_400)
    """How long pods outlive a host that has vanished."""
    creates_per_second: float = Field(default=20, gt=0)
    """For all of this user's processes on this machine together."""

    @field_validator("kubeconfig")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        """The reaper and `gc` read it from another folder."""
        return path and path.expanduser().absolute()

    @field_validator("pod")
    @classmethod
    def _is_a_template(cls, pod: dict[str, Any]) -> dict[str, Any]:
        for key, value in pod.items():
            if key not in ("metadata", "spec") or not isinstance(value, dict):
                raise ValueError(f"should hold only the tables metadata and spec, and {key} is not such a table.")
        return pod
