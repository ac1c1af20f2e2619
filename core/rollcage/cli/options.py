"""The options that say what to run, shared by `eval` and by plugins' commands."""

import logging
from argparse import Action, ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from rollcage.config import sources
from rollcage.records import Json

log = logging.getLogger(__name__)

_FILTERS = ("only", "where", "failed_in")


class _Last(Action):
    """An option that takes one value. Given another, it keeps that one, and warns."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            _warn_of_repeat(str(flag))
        setattr(namespace, self.dest, value)


def _warn_of_repeat(option: str) -> None:
    log.warning("%s is given more than once, and only the last counts. To try each, use: rollcage sweep", option)


def add_options(parser: ArgumentParser) -> None:
    """The taskset, model, harness, runtime and reward, with `--config`, `--set`, `-c`, `--workers` and `--json`."""
    add = parser.add_argument
    add("taskset", nargs="?", help="a .py file (FILE.py:NAME picks one), a data file, or an installed name")
    one = partial(add, action=_Last)
    one("-m", "--model", help="PROVIDER/NAME, or local; with --base-url the name is sent as typed")
    one("--base-url", metavar="URL", help="any server that speaks one of the dialects")
    one("--dialect", metavar="NAME", help="chat, responses, anthropic, or a plugin's, such as gemini")
    one("--api-key-env", metavar="NAME", help="the variable that holds the key")
    one("--harness", metavar="NAME", help="the program that the model runs in (default: chat)")
    one("--runtime", metavar="NAME", help="what makes sandboxes (default: the best that isolates and works here)")
    one("--reward", metavar="NAME", help="score with this reward (default for a data file: choice or exact)")
    add("--config", type=Path, metavar="FILE", help="a TOML file, which flags override")
    add_adjustments(parser)


def add_selection(parser: ArgumentParser) -> None:
    """The options that say which tasks are played, and how often."""
    add = parser.add_argument
    add("--only", action="append", metavar="PATTERN", help="play the tasks whose keys match, as in 'git-*'; may repeat")
    add("--where", action="append", metavar="FIELD=VALUE", help="play the tasks that have this value; may repeat")
    add("--failed-in", metavar="DIR", help="play the tasks that have failed in this earlier run")
    add("--shuffle", type=int, metavar="SEED", help="shuffle the tasks, before -n")
    add_size(parser)
    parser.set_defaults(picks_tasks=True)


def add_size(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--tasks", dest="n", type=int, metavar="TASKS", help="play only this many tasks")
    add("-r", "--rollouts", type=int, metavar="COUNT", help="rollouts for each task (default: 1)")


def add_adjustments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-c", "--concurrency", type=int, metavar="COUNT", help="episodes at once (default: 32)")
    add("--workers", type=int, metavar="COUNT", help="play episodes in this many processes")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="any key of the config")
    add("--json", action="store_true", help="print one JSON object and nothing else")


def values_of(arguments: Namespace) -> Json:
    assigned: Json = {}
    for key, value in map(sources.assignment, arguments.set):
        if assigned.get(key, value) != value:
            _warn_of_repeat(f"--set {key}")
        assigned[key] = value
    # A plugin's command may have an option of its own that is named like one of `add_selection`'s.
    given = {
        name: value for name, value in vars(arguments).items() if name not in _FILTERS or "picks_tasks" in arguments
    }
    return sources.shorthands(given) | assigned


def tables_of(arguments: Namespace) -> Json:
    """The config that `add_options`' arguments describe. Raises `UsageError`."""
    tables = sources.read_file(arguments.config) if arguments.config else {}
    named = {"taskset.id": arguments.taskset} if arguments.taskset else {}
    return sources.override(tables, named | values_of(arguments))
