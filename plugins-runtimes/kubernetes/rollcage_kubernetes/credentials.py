"""Which cluster, namespace and identity a config stands for."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rollcage.errors import SandboxError, UsageError, describe, nearest
from rollcage.records import Json
from rollcage_kubernetes.settings import KubernetesSettings

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

PLUGIN_SECONDS = 50  # for a credential plugin, which may be waiting for a login

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    """A context of some kubeconfig files, or with neither the service account of this process's pod."""

    namespace: str
    files: tuple[Path, ...] = ()
    context: str | None = None

    def __str__(self) -> str:
        return f"the context {self.context}" if self.context else "this pod's service account"

    async def load(self) -> Configuration:
        """Read them afresh, which runs a credential plugin. Raises `SandboxError`."""
        from kubernetes_asyncio import client, config

        loaded = client.Configuration()
        loaded.connection_pool_maxsize = 0  # no limit, since each sandbox holds a connection
        loaded.disable_strict_ssl_verification = True  # Python 3.13 would refuse authorities that kubectl accepts
        try:
            async with asyncio.timeout(PLUGIN_SECONDS):
                if self.files:
                    await config.load_kube_config(os.pathsep.join(map(str, self.files)), self.context, loaded)
                else:
                    config.load_incluster_config(loaded)
        except Exception as error:
            cause = describe(error).partition("/{")[0]  # the library goes on to quote the entry, with its secrets
            raise SandboxError(f"the credentials of {self} could not be loaded: {cause[:1000]}") from None
        return loaded


def find(config: KubernetesSettings) -> Credentials:
    """Raises `UsageError`."""
    named = str(config.kubeconfig or os.environ.get("KUBECONFIG", ""))
    paths = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep) if path]
    files = {path: content for path in paths if path.exists() and (content := _read(path))}
    if files:
        return _in_files(config, files)
    if not (named or config.context) and "KUBERNETES_SERVICE_HOST" in os.environ and _OWN_NAMESPACE.exists():
        return Credentials(config.namespace or _OWN_NAMESPACE.read_text().strip())
    raise UsageError(f"There is no kubeconfig at {named or paths[0]}: set runtime.kubeconfig or KUBECONFIG.")


def _in_files(config: KubernetesSettings, files: dict[Path, Json]) -> Credentials:
    """The first file to set something wins, as in kubectl. The library would take the last current context."""
    place = " and ".join(map(str, files))
    namespaces: dict[str, str] = {}
    try:
        for entry in (entry for content in files.values() for entry in content.get("contexts") or ()):
            namespaces.setdefault(str(entry["name"]), entry["context"].get("namespace") or "default")
    except (AttributeError, KeyError, TypeError):
        raise UsageError(f"{place}: each context should have a `name` and a table `context`.") from None
    current = (content.get("current-context") for content in files.values())
    context = config.context or next(filter(None, current), None)
    if not context:
        raise UsageError(f"{place} has no current context: set runtime.context. {nearest('', namespaces)}")
    if context not in namespaces:
        raise UsageError(f"{place} has no context {context}: set runtime.context. {nearest(context, namespaces)}")
    return Credentials(config.namespace or namespaces[context], tuple(files), context)


def _read(path: Path) -> Json:
    import yaml

    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a token
        mark = getattr(error, "problem_mark", None)
        raise UsageError(f"{path} is not valid YAML{f', at line {mark.line + 1}' if mark else ''}.") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} is not a kubeconfig.")
    return content
