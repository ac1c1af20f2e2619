"""`rollcage doctor` and `rollcage gc`."""

import asyncio
import platform
from argparse import ArgumentParser, Namespace
from typing import Any

from rollcage.cli.terminal import command, print_json, safe, stdout_reserved
from rollcage.config.backends import build
from rollcage.contracts import Command, Runtime
from rollcage.errors import describe
from rollcage.plugins import catalog
from rollcage.plugins.registry import installed
from rollcage.sandbox import ledger
from rollcage.sandbox.fleet import Fleet
from rollcage.tasks.spec import SandboxSpec


class Doctor(Command):
    """Say which runtimes work on this machine, and how to mend those that do not."""

    def configure(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    def run(self, arguments: Namespace) -> int:
        registry = installed()
        with stdout_reserved():
            runtimes = {entry.name: asyncio.run(_examine(entry.name)) for entry in registry.entries("runtime")}
            dead = len(asyncio.run(_collect(dry_run=True))["boxes"])
        for plugin, about in catalog.PLUGINS.items():
            for name in (offer.removeprefix("runtime:") for offer in about.offers if offer.startswith("runtime:")):
                runtimes.setdefault(
                    name, {"works": False, "detail": f"not installed: {command('plugins', 'install', plugin)}"}
                )
        if arguments.json:
            print_json(
                {"python": platform.python_version(), "runtimes": runtimes, "broken": registry.broken, "left": dead}
            )
            return 0
        for name, finding in runtimes.items():
            print(safe(f"{'ok' if finding['works'] else 'no':4}{name:12}{finding['detail']}"))
        if dead:
            print(f"\nDead runs left {dead} sandboxes. Remove them with: {command('gc')}")
        return 0


async def _examine(name: str) -> dict[str, Any]:
    try:
        runtime = build(Runtime, name, {}, "runtime")
        runtime.check()
        if runtime.capabilities & {"images", "remote"}:  # a trial would pull an image, or cost money
            return {"works": True, "detail": "ready; no sandbox was started"}
        fleet = Fleet(runtime)
        try:
            async with fleet.open(SandboxSpec()) as berth:
                result = await berth.sandbox.exec("true", timeout=30)
        finally:
            await fleet.close()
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
            report = asyncio.run(_collect(dry_run=arguments.dry_run))
        if arguments.json:
            print_json(report)
        else:
            verb = "Would remove" if arguments.dry_run else "Removed"
            summary = f"{verb} {len(report['boxes'])} sandboxes, and left {report['live_runs']} live runs alone."
            print(safe("\n".join([*report["boxes"], *report["errors"], summary])))
        return int(bool(report["errors"]))


async def _collect(*, dry_run: bool) -> dict[str, Any]:
    report: dict[str, Any] = {"boxes": [], "live_runs": 0, "errors": []}
    for path in sorted(ledger.folder().glob("rollcage-*-.json")):
        try:
            names = await ledger.settle(path, dry_run=dry_run)
        except Exception as error:
            report["errors"].append(f"{path}: {describe(error)}")
        else:
            report["boxes"] += names or []
            report["live_runs"] += names is None
    return report
