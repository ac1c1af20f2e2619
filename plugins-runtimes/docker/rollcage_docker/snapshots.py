"""Snapshots of containers that a task has set up. Each is an image, whose tag is the snapshot's name."""

from typing import Any

_REPOSITORY = "localhost/rollcage-setup"


def is_snapshot(name: str) -> bool:
    return name.endswith("-setup")


def image_of(snapshot: str) -> str:
    return f"{_REPOSITORY}:{snapshot}"


def take(api: Any, container: str, snapshot: str) -> None:
    """Nothing in it is writing, and a rootless engine may be unable to pause it."""
    api.timeout = None  # the core has the deadline, and a large disk takes minutes
    api.commit(container, _REPOSITORY, snapshot, pause=False)


def names(api: Any) -> list[str]:
    tags = (tag for image in api.images(_REPOSITORY) for tag in image.get("RepoTags") or ())
    return [tag.rpartition(":")[2] for tag in tags if tag.startswith(f"{_REPOSITORY}:")]
