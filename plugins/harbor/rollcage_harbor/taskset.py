"""The taskset `harbor`: every task below a folder."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import ValidationError

import rollcage as rc
from rollcage.errors import UsageError
from rollcage_harbor.folder import MANIFEST, Folder, Resource, complaint
from rollcage_harbor.task import HarborTask, SolvedTask, UnfitTask

log = logging.getLogger("rollcage.harbor")

__all__ = ["HarborTask", "SolvedTask", "UnfitTask", "harbor"]  # a worker looks for the tasks' classes here


def _folders(root: Path) -> Iterator[Path]:
    """A task's own folders are not searched, nor are hidden ones."""
    seen = set()
    for place, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(place)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [] if MANIFEST in names else sorted(name for name in folders if not name.startswith("."))
        if MANIFEST in names:
            yield Path(place)


def _claims(path: Path) -> int:
    return 2 if path.name == MANIFEST or any(_folders(path)) else 0


@rc.taskset(env="harbor", claims=_claims)
def harbor(
    path: Path,
    include: Sequence[str] = ("*",),
    exclude: Sequence[str] = (),
    images: dict[str, str] | None = None,
    ignore: Sequence[Resource] = ("storage_mb",),
) -> list[rc.Task]:
    """`include` and `exclude` are patterns of ids. `images` maps base images to others, and `ignore` drops limits."""
    root = Path(os.path.normpath((path.parent if path.name == MANIFEST else path).expanduser().absolute()))
    found = {folder.relative_to(root).as_posix() if folder != root else root.name: folder for folder in _folders(root)}
    if not found:
        raise UsageError(f"There is no {MANIFEST} in or below {root}.")
    tasks: list[rc.Task] = []
    for name, folder in found.items():
        if _matches(name, include) and not _matches(name, exclude):
            try:
                tasks.append(Folder(folder, images or {}, ignore).task(name))
            except (UsageError, OSError, ValueError) as error:
                problem = complaint(error) if isinstance(error, ValidationError) else str(error)
                tasks.append(UnfitTask(id=name, prompt="", problem=problem))
    if not tasks:
        raise UsageError(f"taskset.include and taskset.exclude leave none of the {len(found)} tasks in {root}.")
    _report(tasks)
    return tasks


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _report(tasks: Sequence[rc.Task]) -> None:
    affected = defaultdict(list)
    for task in tasks:
        for setting in task.unhonoured if isinstance(task, HarborTask) else ():
            affected[setting].append(task.id)
    for setting, (first, *others) in affected.items():
        log.warning("%s is not honoured, in %s%s.", setting, first, f" and {len(others)} more" if others else "")
