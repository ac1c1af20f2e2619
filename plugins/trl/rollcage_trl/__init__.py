"""Train on any taskset with TRL's `GRPOTrainer`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage_trl.rollouts import Rollouts as Rollouts
else:

    def __getattr__(name: str) -> object:
        if name != "Rollouts":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from rollcage_trl.rollouts import Rollouts

        return Rollouts


@rc.hookimpl
def rollcage_providers(register: Callable[..., None]) -> None:
    register("trl", "rollcage_trl.policy:Policy", summary="the model that a GRPOTrainer is training")
