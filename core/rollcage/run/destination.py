"""Opening a run's folder for writing: a new one, or an old one to resume."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from rollcage.config.sources import override
from rollcage.errors import UsageError
from rollcage.plugins import hooks
from rollcage.plugins.registry import installed
from rollcage.records import Json
from rollcage.records.codec import leaves
from rollcage.run.plan import Plan
from rollcage.store.folder import EPISODES, MANIFEST, Manifest, Run
from rollcage.store.log import Writer

# What a resumed run may change, since it does not alter what is measured.
ADJUSTABLE = (
    "budget",
    "deadlines",
    "executor",
    "observers",
    "replay.allow_effects",
    "replay.resume",
    "run.concurrency",
    "run.look_ahead",
    "model.api_key_env",
    "model.base_url",
    "model.base_urls",
    "model.headers",
    "model.price",
    "model.prompt_cache",
    "model.retries",
    "model.stream",
    "model.timeout",
)
GROWABLE = ("run.tasks", "run.rollouts")  # which it may raise


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None


@contextmanager
def locked(folder: Path) -> Iterator[Writer]:
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        writer = Writer(folder / EPISODES)
    with closing(writer):
        yield writer


def refuse_existing(folder: Path) -> None:
    episodes = folder / EPISODES
    if (folder / MANIFEST).is_file() or (episodes.is_file() and episodes.stat().st_size):
        raise UsageError(
            f"{folder} already holds a run. Choose another folder, or go on with: rollcage resume {folder}"
        )


@contextmanager
def new_folder(plan: Plan) -> Iterator[Path]:
    """It is removed again if nothing has been written to it."""
    taskset = Path(plan.name.partition(":")[0]).name.partition(".")[0]
    words = f"{datetime.now():%Y%m%d-%H%M%S}-{taskset[:40]}-{plan.execution.model[-60:]}"
    name = re.sub(r"[^\w.]+", "-", words)
    for number in count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            if not folder.exists():
                raise UsageError(f"Cannot write to {folder}: {error.strerror}. Choose a folder with -o.") from None
        else:
            break
    try:
        yield folder
    finally:
        with suppress(OSError):
            os.removedirs(folder)


def new_manifest(config: Json, origin: Json | None) -> Manifest:
    versions = {entry.distribution: entry.version for kind in hooks.HOOKS for entry in installed().entries(kind)}
    return Manifest(
        created=datetime.now(UTC),
        config=config,
        origin=origin,
        versions=versions,
        directory=str(Path.cwd()),
    )


def resumed_tables(run: Run, changes: Mapping[str, Any]) -> Json:
    for key in changes:
        if not (_adjustable(key) or key in GROWABLE):
            allowed = ", ".join([*GROWABLE, *ADJUSTABLE])
            raise UsageError(f"{key} cannot change in the middle of a run. These can: {allowed}.")
    return override(run.manifest.config, changes)


def refuse_changes(run: Run, plan: Plan) -> None:
    """Raise `UsageError` if a setting that alters what is measured differs from the stored run's."""
    if run.manifest.origin != plan.about:
        refuse_existing(run.path)
    after = dict(leaves(plan.resolved()))
    try:
        _refuse_differences(run, dict(leaves(run.manifest.config)), after)
    except UsageError:  # a later release may only have more keys, which shows once the stored config has its defaults
        _refuse_differences(run, dict(leaves(plan.resolve_other(run.manifest.config))), after)


def _refuse_differences(run: Run, before: Json, after: Json) -> None:
    for key in before | after:
        new_parameter = key.startswith("taskset.") and key not in before and key.count(".") == 1
        if not new_parameter:
            _refuse_change(run, key, before.get(key), after.get(key))


def refuse_another_server(run: Run, served: Json | None) -> None:
    before, after = dict(leaves(run.manifest.served or {})), dict(leaves(served or {}))
    for key in before.keys() & after.keys():
        if not key.startswith(("run.", "taskset.")):
            _refuse_change(run, key, before[key], after[key])


def _refuse_change(run: Run, key: str, before: Any, after: Any) -> None:
    if before == after or _adjustable(key) or key == "run.output":
        return
    was = f"{run.path} was run with {key} = {before!r:.300}"
    if key not in GROWABLE or run.manifest.origin:
        raise UsageError(f"{was}, which cannot change to {after!r:.300}.")
    if (after or math.inf) < (before or math.inf):
        raise UsageError(
            f"{was}{'' if before else ', which is all of them'}. It can be raised, but not cut to {after}."
        )


def _adjustable(key: str) -> bool:
    key = re.sub(r"^(mix\.[^.]+\.)?(agents\.[^.]+\.)?", "", key)
    return any(key == name or key.startswith(f"{name}.") for name in ADJUSTABLE)
