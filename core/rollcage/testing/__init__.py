"""For testing tasks and plugins."""

from rollcage.testing.model import Call, Cut, Fault, Raw, ScriptedModel, calls

__all__ = ["Call", "Cut", "Fault", "Raw", "ScriptedModel", "calls"]
