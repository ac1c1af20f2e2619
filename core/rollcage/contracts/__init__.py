"""What a plugin implements, and what it is handed in return."""

from rollcage.contracts.backend import Backend, Register, Settings
from rollcage.contracts.dialect import Assembler, Dialect, Event
from rollcage.contracts.env import Agent, Agents, Env, Rollout
from rollcage.contracts.harness import Conversation, Harness, Seat, Tools
from rollcage.contracts.output import Command, Exporter
from rollcage.contracts.provider import ModelSettings, Price, Provider
from rollcage.contracts.reward import Reward

__all__ = [
    "Agent",
    "Agents",
    "Assembler",
    "Backend",
    "Command",
    "Conversation",
    "Dialect",
    "Env",
    "Event",
    "Exporter",
    "Harness",
    "ModelSettings",
    "Price",
    "Provider",
    "Register",
    "Reward",
    "Rollout",
    "Seat",
    "Settings",
    "Tools",
]
