"""What a plugin implements, and what it is handed in return."""

from rollcage.concurrency import uninterrupted
from rollcage.contracts.backend import Backend, Register, Settings
from rollcage.contracts.cloud import CloudRuntime, Trouble
from rollcage.contracts.composer import Composer
from rollcage.contracts.dialect import Assembler, Dialect, Event, RequestHead
from rollcage.contracts.env import Agent, Agents, Env, GrowingTools, Rollout
from rollcage.contracts.executor import Executor
from rollcage.contracts.folders import FolderRuntime
from rollcage.contracts.harness import Bridge, Conversation, Doors, Endpoint, Harness, Seat, Tools
from rollcage.contracts.observer import Observer
from rollcage.contracts.output import Command, Exporter
from rollcage.contracts.placement import Placed, Placement, Sandboxes, Site
from rollcage.contracts.provider import ModelSettings, Price, Provider, RoutedSettings, Unfinished
from rollcage.contracts.redactor import Redactor
from rollcage.contracts.remote import RemotePipe
from rollcage.contracts.reward import Reward
from rollcage.contracts.runtime import Box, Kit, Packed, Runtime, RuntimeSettings
from rollcage.contracts.skill import Skill
from rollcage.contracts.text import decode, read_bytes
from rollcage.deadlines import Deadline
from rollcage.sandbox.pipe import LocalPipe, Pipe
from rollcage.tasks.spec import Network
from rollcage.threads import in_thread

__all__ = [
    "Agent",
    "Agents",
    "Assembler",
    "Backend",
    "Box",
    "Bridge",
    "CloudRuntime",
    "Command",
    "Composer",
    "Conversation",
    "Deadline",
    "Dialect",
    "Doors",
    "Endpoint",
    "Env",
    "Event",
    "Executor",
    "Exporter",
    "FolderRuntime",
    "GrowingTools",
    "Harness",
    "Kit",
    "LocalPipe",
    "ModelSettings",
    "Network",
    "Observer",
    "Packed",
    "Pipe",
    "Placed",
    "Placement",
    "Price",
    "Provider",
    "Redactor",
    "Register",
    "RemotePipe",
    "RequestHead",
    "Reward",
    "Rollout",
    "RoutedSettings",
    "Runtime",
    "RuntimeSettings",
    "Sandboxes",
    "Seat",
    "Settings",
    "Site",
    "Skill",
    "Tools",
    "Trouble",
    "Unfinished",
    "decode",
    "in_thread",
    "read_bytes",
    "uninterrupted",
]
