"""`rollcage replay` and `rollcage fork`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import rollcage as rc
from rollcage import hosting
from rollcage.records import Json
from rollcage_replay import api, derivations

EPISODE_HELP = "an episode's id, a task's key, or KEY:ROLLOUT"


class Replay(hosting.DerivingCommand):
    """Play a run again from its recorded replies, with no model and no key, and report each reward that changed."""

    def configure(self, parser: ArgumentParser) -> None:
        _add_shared_options(parser)
        parser.add_argument("--reward", metavar="NAME", help="score with this reward")
        parser.add_argument("--check", action="store_true", help="exit with status 1 if a reward has changed")

    def run(self, arguments: Namespace) -> int:
        changes = changes_of(arguments)
        tables, derivation = api.plan_replay(_opened(arguments, "replay"), changes, check=arguments.check)
        return hosting.play_and_present(tables, as_json=arguments.json, derivation=derivation)

    def derivation(self, about: Json) -> hosting.Derivation:
        return derivations.of_replay(about)


class Fork(hosting.DerivingCommand):
    """Keep an episode's first K replies, and go on live from there. With several turns, compare the mean rewards."""

    def configure(self, parser: ArgumentParser) -> None:
        _add_shared_options(parser)
        add = parser.add_argument
        add("episode", metavar="EPISODE", help=EPISODE_HELP)
        add("--turn", type=int, action="append", required=True, metavar="K", help="replies to keep; may be repeated")
        add("-r", "--rollouts", type=int, default=1, metavar="COUNT", help="rollouts from each turn (default: 1)")
        add("-m", "--model", help="another model: a name at the run's own server, or PROVIDER/NAME")
        add("--base-url", metavar="URL", help="another server")
        add("--dialect", metavar="NAME", help="chat, responses, anthropic, or a plugin's, such as gemini")
        add("--api-key-env", metavar="NAME", help="the variable that holds the key")

    def run(self, arguments: Namespace) -> int:
        changes = changes_of(arguments)
        tables, derivation = api.plan_fork(_opened(arguments, "fork"), arguments.episode, arguments.turn, changes)
        return hosting.play_and_present(tables, as_json=arguments.json, derivation=derivation)

    def derivation(self, about: Json) -> hosting.Derivation:
        return derivations.of_fork(about)


def add_allow_effects(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--allow-effects", action="store_true", help="run commands and tools again even where no sandbox confines them"
    )


def changes_of(arguments: Namespace) -> Json:
    """The keys that the flags set. It must be called before the working directory changes."""
    changes = hosting.values_of(arguments)
    if "run.output" in changes:
        changes["run.output"] = str(Path(changes["run.output"]).absolute())
    return changes | ({"replay.allow_effects": True} if arguments.allow_effects else {})


def _add_shared_options(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run folder")
    parser.add_argument("-o", "--output", metavar="NEW", help="the new run folder (default: a new one in runs/)")
    parser.add_argument("--runtime", metavar="NAME", help="what makes sandboxes (default: the run's own)")
    add_allow_effects(parser)
    hosting.add_adjustments(parser)


def _opened(arguments: Namespace, function: str) -> rc.Run:
    return hosting.from_its_directory(rc.Run(arguments.folder), f"Call rollcage_replay.{function} with `tasks`.")
