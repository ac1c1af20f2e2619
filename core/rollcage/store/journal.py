"""The journal: the events of episodes that are under way, in a file for each."""

import fcntl
import os
from collections import deque
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Literal

from rollcage import events
from rollcage.records import Episode, Phase, Trace
from rollcage.records.nodes import compacted, has_repeats
from rollcage.records.replay import points_backwards

DELAY = 1.0  # seconds for which an event is held back. An episode that ends sooner writes no journal.

State = Literal["running", "killed", "ended"]


class UnfinishedEpisode(Episode):
    """An episode that has no line yet, as far as its journal goes."""

    status: Literal["running", "killed"]  # type: ignore[assignment]
    step: Phase | None = None
    """The step that one of its rollouts began last."""
    updated: datetime
    """When its latest event happened."""


class Journal:
    """The folder `journal` of one run."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "journal"
        self._lock = self._folder / "rollcage.lock"

    @contextmanager
    def live(self) -> Iterator[None]:
        """Mark the run as live, by a lock that the system releases however the process ends. Raises `OSError`."""
        self._folder.mkdir(exist_ok=True)
        draft = self._lock.with_suffix(".new")
        with draft.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            draft.replace(self._lock)  # so that it is never seen unlocked
            try:
                yield
            finally:
                with suppress(OSError):
                    self._lock.unlink()
                    self._folder.rmdir()  # unless it holds journals that `resume` needs, or the user's files

    def state(self) -> State:
        try:
            with self._lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return "killed" if os.fstat(lock.fileno()).st_nlink else "ended"
        except BlockingIOError:
            return "running"
        except OSError:
            return "ended"

    def append(self, episode: str, lines: bytes) -> None:
        with self._file(episode).open("ab") as file:
            file.write(lines)

    def drop(self, episode: str) -> None:
        with suppress(OSError):
            self._file(episode).unlink()

    def episodes(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.events")}

    def read(self, episode: str, status: Literal["running", "killed"]) -> UnfinishedEpisode | None:
        """The episode's latest attempt, as far as its lines are whole. None if it has no whole line, or no file."""
        latest = deque(attempts(self.lines(episode)), maxlen=1)
        return latest[0].model_copy(update={"id": episode, "status": status}) if latest else None

    def beginning(self, episode: str) -> UnfinishedEpisode | None:
        """The episode as of its first event."""
        for begun in attempts(islice(self.lines(episode), 1)):
            return begun.model_copy(update={"id": episode})
        return None

    def lines(self, episode: str) -> Iterator[bytes]:
        with suppress(OSError), self._file(episode).open("rb") as file:
            yield from file

    def hand_over(self, episode: str, successor: str) -> None:
        """Make an episode's journal the start of another's, so that a second kill loses none of it."""
        with suppress(OSError):
            self.append(episode, b"\n")  # its last line may be cut off
            self._file(episode).rename(self._file(successor))

    def drop_all(self, but: Set[str] = frozenset()) -> None:
        for episode in self.episodes() - but:
            self.drop(episode)

    def _file(self, episode: str) -> Path:
        return self._folder / f"{episode}.events"


def attempts(lines: Iterable[bytes]) -> Iterator[UnfinishedEpisode]:
    """The episode as each attempt at it left it. An attempt counts up to its first line that is not whole."""
    so_far, whole = None, False
    for line in lines:
        try:
            event = events.decode(line)
            time = datetime.fromtimestamp(event.time, UTC)
            if isinstance(event, events.EpisodeBegan):
                yield from [so_far] if so_far else []
                so_far = UnfinishedEpisode(id=event.episode, status="killed", started=time, updated=time, **vars(event))
                whole = True
            elif so_far and whole:
                _apply(event, so_far)
                so_far.updated = time
        except (ValueError, IndexError):
            whole = False
    yield from [so_far] if so_far else []


def _apply(event: events.Event, episode: UnfinishedEpisode) -> None:
    traces = episode.traces
    match event:
        case events.StepBegan():
            if event.trace == len(traces):
                traces.append(Trace(agent=event.agent, training=event.training))
            episode.step = event.step
        case events.StepEnded():
            traces[event.trace].error = event.error
        case events.ToolCallEnded():
            traces[event.trace].tool_times.append(event.call)
        case events.TurnBegan() | events.TurnEnded():
            trace = traces[event.trace]
            _add_nodes(event, trace)
            trace.head = len(trace.nodes) - 1 if trace.nodes else None
            if isinstance(event, events.TurnEnded):
                trace.tools += event.tools
                trace.turns.append(event.turn)
                trace.usage += event.turn.usage
                episode.usage += event.turn.usage


def _add_nodes(event: events.TurnBegan | events.TurnEnded, trace: Trace) -> None:
    """Raises `ValueError` if the event refers to what a missing line held."""
    turns, tools = ([event.turn], event.tools) if isinstance(event, events.TurnEnded) else ([], [])
    if not points_backwards(event.nodes, turns, tools, after=trace):
        raise ValueError("a line is missing")
    if has_repeats(event.nodes):
        trace.nodes = compacted(trace.nodes)
    trace.nodes += event.nodes
