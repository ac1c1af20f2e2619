"""`rollcage plugins`."""

import re
import shlex
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

import rollcage as rc
from rollcage.builtins.commands.install import BUNDLES, NAMES, install_command
from rollcage.contracts import Command
from rollcage.errors import UsageError
from rollcage.installation import FIRST_PARTY_PLUGINS, Entry, broken_plugins, entries
from rollcage.terminal import command, print_json, safe, stdout_reserved


class Plugins(Command):
    """List the installed backends, or install first-party plugins from the source that Rollcage came from."""

    def configure(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", nargs="?", choices=["list", "install"], default="list")
        bundles = [f"{name} (a bundle of {', '.join(members)})" for name, members in BUNDLES.items()]
        singles = [name for name in NAMES if name not in BUNDLES]
        parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*bundles, *singles]))
        parser.add_argument("--dry-run", action="store_true", help="print the installer's command, and run nothing")
        parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    def run(self, arguments: Namespace) -> int:
        return _install(arguments) if arguments.action == "install" else _list(as_json=arguments.json)


def _install(arguments: Namespace) -> int:
    if not arguments.names:
        raise UsageError(f"Name what to install: {', '.join(NAMES)}.")
    words = install_command(arguments.names)
    shown = [re.sub(r"(https?://)[^/@\s]+@", r"\1***@", word) for word in words]
    print(shlex.join(shown), file=sys.stdout if arguments.dry_run and not arguments.json else sys.stderr)
    failed = not arguments.dry_run and subprocess.call(words, stdout=2) != 0
    if arguments.json:
        print_json({"command": shown, "installed": not (failed or arguments.dry_run)})
    return int(failed)


def _list(*, as_json: bool) -> int:
    with stdout_reserved():
        backends = [_describe(entry) for entry in entries() if not entry.internal]
    if as_json:
        print_json({"backends": backends, "broken": broken_plugins()})
        return 0
    table = Table("kind", "name", "distribution", "capabilities", "summary", box=None, pad_edge=False)
    for row in backends:
        remark = Text(safe(row["error"]), "red") if row["error"] else Text(safe(row["summary"]), "dim")
        cells = row["kind"], row["name"], row["distribution"], ", ".join(row["capabilities"])
        table.add_row(*(Text(safe(cell)) for cell in cells), remark)
    Console(width=None if sys.stdout.isatty() else 400).print(table)
    present = {row["distribution"] for row in backends} | set(broken_plugins())
    if absent := [
        name for name, about in FIRST_PARTY_PLUGINS.items() if about.offers and f"rollcage-{name}" not in present
    ]:
        print(f"\nNot installed: {', '.join(absent)}. Add one with: {command('plugins', 'install', 'NAME')}")
    return 0


def _describe(entry: Entry) -> dict[str, Any]:
    row: dict[str, Any] = {**vars(entry), "capabilities": [], "error": None}
    del row["listing"], row["internal"]
    try:
        row["capabilities"] = sorted(getattr(rc.find(entry.kind, entry.name), "capabilities", ()))
    except UsageError as error:
        row["error"] = str(error)
    return row
