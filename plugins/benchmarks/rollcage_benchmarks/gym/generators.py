"""Makes the puzzle at any index of an endless series, the same every time."""

import dataclasses
import functools
import json
import random
import typing
from typing import Any

import numpy as np
import pydantic
from reasoning_gym.factory import DATASETS, create_dataset

from rollcage.errors import UsageError, nearest

# Some generators work out all their puzzles at once, so the series is made of datasets of the package's default size.
_BLOCK = 500
# `composite` is configured with Python objects, and would hand answers to other scorers unguarded.
_NAMES = DATASETS.keys() - {"composite"}


def generate(generator: str, options: dict[str, Any], seed: int, index: int) -> tuple[Any, dict[str, Any]]:
    """The package's dataset, and its entry."""
    offset = index % _BLOCK
    dataset = _dataset(generator, json.dumps(options), seed + index - offset)
    # Some generators draw from the global streams.
    random.seed(seed + index)
    np.random.seed(seed + index)
    try:
        return dataset, dataset[offset]
    except Exception:
        _dataset.cache_clear()  # word_ladder shrinks itself when it gives up
        raise


@functools.lru_cache(maxsize=16)
def _dataset(generator: str, options: str, seed: int) -> Any:
    if not generator:
        raise UsageError(
            f"Name a generator, as in reasoning-gym:leg_counting. Choose from: {', '.join(sorted(_NAMES))}."
        )
    if generator not in _NAMES:
        raise UsageError(f"Reasoning Gym has no generator named {generator}. {nearest(generator, _NAMES)}")
    typed = {name: _typed(generator, name, value) for name, value in json.loads(options).items()}
    try:
        return create_dataset(generator, seed=seed, size=_BLOCK, **typed)
    except Exception as error:
        raise UsageError(f"{generator} refuses these options: {error}") from error


def _typed(generator: str, name: str, value: Any) -> Any:
    config = DATASETS[generator][1]
    if name in ("seed", "size"):
        raise UsageError(f"Set taskset.{name}, not taskset.options.{name}.")
    valid = {field.name for field in dataclasses.fields(config)} - {"seed", "size"}
    if name not in valid:
        raise UsageError(f"{generator} has no option named {name}. {nearest(name, valid)}")
    try:
        return pydantic.TypeAdapter(typing.get_type_hints(config)[name]).validate_python(value)
    except pydantic.ValidationError as error:
        raise UsageError(f"taskset.options.{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from error
