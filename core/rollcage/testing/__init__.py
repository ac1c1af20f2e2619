"""For testing tasks and plugins."""

from rollcage.testing.model import Call, Cut, Fault, Raw, ScriptedModel, calls
from rollcage.testing.sandboxes import sandbox

__all__ = ["Call", "Cut", "Fault", "Raw", "ScriptedModel", "calls", "sandbox"]
