"""`rollcage doctor` and `rollcage gc`."""

import asyncio
import platform
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rollcage.builtins.commands.trials import Trial, try_model, try_runtime
from rollcage.contracts import Command, Runtime
from rollcage.errors import UsageError, describe
from rollcage.hosting import tables_of
from rollcage.installation import FIRST_PARTY_PLUGINS, broken_plugins, build, entries, open_sandbox, remove_leftovers
from rollcage.terminal import command, duration, print_json, safe, spending, stdout_reserved


class Doctor(Command):
    """Say which runtimes work on this machine, and how to mend those that do not.

    With -m, make a few small real calls to that model instead. With --runtime, start one real sandbox. Either may
    cost a little money.
    """

    def configure(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("-m", "--model", help="try this model with text, streaming, a tool and an image")
        add("--base-url", metavar="URL", help="the model's server")
        add("--dialect", metavar="NAME", help="chat, responses, anthropic, or a plugin's, such as gemini")
        add("--api-key-env", metavar="NAME", help="the variable that holds the model's key")
        add("--runtime", metavar="NAME", help="try this runtime with one sandbox")
        add("--config", type=Path, metavar="FILE", help="a TOML file with their settings, which flags override")
        add("--set", action="append", default=[], metavar="KEY=VALUE", help="any of their settings")
        add("--json", action="store_true", help="print one JSON object and nothing else")
        parser.set_defaults(taskset=None)

    def run(self, arguments: Namespace) -> int:
        tables = tables_of(arguments)
        if arguments.model or arguments.runtime:
            return _try(tables, arguments)
        if tables:
            raise UsageError("Say what these settings are for: a model with -m, or a runtime with --runtime.")
        with stdout_reserved():
            runtimes = {entry.name: asyncio.run(_examine(entry.name)) for entry in entries("runtime")}
            dead = len(asyncio.run(remove_leftovers(dry_run=True))["boxes"])
        for plugin, about in FIRST_PARTY_PLUGINS.items():
            for name in (offer.removeprefix("runtime:") for offer in about.offers if offer.startswith("runtime:")):
                runtimes.setdefault(
                    name, {"works": False, "detail": f"not installed: {command('plugins', 'install', plugin)}"}
                )
        if arguments.json:
            print_json(
                {"python": platform.python_version(), "runtimes": runtimes, "broken": broken_plugins(), "left": dead}
            )
            return 0
        for name, finding in runtimes.items():
            print(safe(f"{'ok' if finding['works'] else 'no':4}{name:12}{finding['detail']}"))
        if dead:
            print(f"\nDead runs left {dead} sandboxes. Remove them with: {command('gc')}")
        return 0


def _try(tables: dict[str, Any], arguments: Namespace) -> int:
    trials: dict[str, Trial] = {}
    with stdout_reserved():
        if arguments.model:
            trials["model"] = asyncio.run(try_model(tables))
        if arguments.runtime:
            trials["runtime"] = asyncio.run(try_runtime(tables["runtime"]))
    if arguments.json:
        print_json(trials)
    else:
        print(safe("\n\n".join(_described(kind, trial) for kind, trial in trials.items())))
    return int(any(check.works is False for trial in trials.values() for check in trial.checks.values()))


def _described(kind: str, trial: Trial) -> str:
    lines = [f"The {kind} {trial.name}"]
    for name, check in trial.checks.items():
        verdict = {True: "ok", False: "no", None: "-"}[check.works]
        lines.append(f"{verdict:4}{name:12}{check.detail}")
        lines += [f"{'':16}note: {note}" for note in check.notes]
    cost = f"It took {duration(trial.seconds)}."
    if trial.usage:
        unpriced = ", at a price that is not known" if trial.usage.cost is None else ""
        cost += f" Tokens: {spending(trial.usage)}{unpriced}."
    return "\n".join([*lines, cost])


async def _examine(name: str) -> dict[str, Any]:
    try:
        runtime = build(Runtime, name, {}, "runtime")
        runtime.check()
        if runtime.capabilities & {"images", "remote"}:  # a trial would pull an image, or cost money
            return {"works": True, "detail": "ready; no sandbox was started"}
        async with open_sandbox(runtime) as sandbox:
            result = await sandbox.exec("true", timeout=30)
    except Exception as error:
        return {"works": False, "detail": describe(error)}
    if result.exit_code:
        return {"works": False, "detail": f"a command failed: {result.stderr.strip()}"}
    return {
        "works": True,
        "detail": "ran a command" + ("" if "isolation" in runtime.capabilities else "; isolates nothing"),
    }


class Gc(Command):
    """Remove the sandboxes that your dead runs left. A live run's, and anyone else's, are never touched."""

    def configure(self, parser: ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="list them, and remove nothing")
        parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    def run(self, arguments: Namespace) -> int:
        with stdout_reserved():
            report = asyncio.run(remove_leftovers(dry_run=arguments.dry_run))
        if arguments.json:
            print_json(report)
        else:
            verb = "Would remove" if arguments.dry_run else "Removed"
            summary = f"{verb} {len(report['boxes'])} sandboxes, and left {report['live_runs']} live runs alone."
            print(safe("\n".join([*report["boxes"], *report["errors"], summary])))
        return int(bool(report["errors"]))
