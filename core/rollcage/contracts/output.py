"""Exporters and commands: what plugins add to the command line."""

from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from rollcage.contracts.backend import Backend
from rollcage.records import Episode


class Exporter(Backend, ABC):
    suffix: ClassVar[str]
    """Of the files that it writes, such as `.csv`."""

    @abstractmethod
    def export(self, episodes: Iterable[Episode], path: Path) -> None:
        """`episodes` streams from disk, and can be iterated more than once."""


class Command(ABC):
    """A subcommand of `rollcage`. Its docstring is its help."""

    @abstractmethod
    def configure(self, parser: ArgumentParser) -> None: ...

    @abstractmethod
    def run(self, arguments: Namespace) -> int:
        """Returns the exit status. Raises `UsageError` for status 2."""
