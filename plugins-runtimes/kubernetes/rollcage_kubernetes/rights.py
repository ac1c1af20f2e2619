"""The rights that a run needs in its namespace, checked before it makes anything."""

import asyncio

from rollcage.errors import SandboxError
from rollcage_kubernetes.api import Api

# An API group, a resource and its verbs. A WebSocket is a GET, and newer servers ask for `create` too.
NEEDED = (
    ("", "pods", ("create", "delete", "get", "list", "watch")),
    ("", "pods/exec", ("create", "get")),
    ("batch", "jobs", ("create", "delete", "patch")),
)


async def check(api: Api) -> None:
    """Raise a fatal `SandboxError` that names each missing right."""
    wanted = [(group, resource, verb) for group, resource, verbs in NEEDED for verb in verbs]
    answers = [await _is_allowed(api, *wanted[0])]  # alone, so that a wrong address or token fails once
    answers += await asyncio.gather(*(_is_allowed(api, *right) for right in wanted[1:]))
    missing = [
        f"{verb} {resource}" for (_, resource, verb), allowed in zip(wanted, answers, strict=True) if not allowed
    ]
    if missing:
        raise SandboxError(
            f"In the namespace {api.credentials.namespace}, {api.credentials} may not {', '.join(missing)}. "
            "Have it given the Role in docs/kubernetes.md, or set runtime.namespace or runtime.context.",
            fatal=True,
        )


async def _is_allowed(api: Api, group: str, resource: str, verb: str) -> bool:
    resource, _, part = resource.partition("/")
    right = {"namespace": api.credentials.namespace, "group": group, "resource": resource, "subresource": part}
    review = {"spec": {"resourceAttributes": right | {"verb": verb}}}
    answer = await api.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    return bool(answer["status"]["allowed"])
