"""`rollcage sweep`."""

import asyncio
import contextlib
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import rollcage as rc
from rollcage import hosting
from rollcage.contracts import Command
from rollcage.errors import UsageError
from rollcage.terminal import print_json, print_rows
from rollcage_sweep.cells import Cell, checked_cells, runs_in
from rollcage_sweep.grid import Grid
from rollcage_sweep.play import locked, play, show, total_episodes

_FOR_ALL_MODELS = {
    "--base-url": ("URL", "any server that speaks one of the dialects"),
    "--dialect": ("NAME", "chat, responses, anthropic, or a plugin's, such as gemini"),
    "--api-key-env": ("NAME", "the variable that holds the key"),
}


class Sweep(Command):
    """Run every combination of tasksets, models, harnesses and settings. Run it again to finish it."""

    def configure(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("taskset", nargs="*", help="each as `rollcage eval` takes it")
        add("-m", "--model", action="append", default=[], help="may repeat")
        for flag in ("--harness", "--runtime", "--reward"):
            add(flag, action="append", default=[], metavar="NAME", help="may repeat")
        for flag, (metavar, about) in _FOR_ALL_MODELS.items():
            add(flag, action="append", metavar=metavar, help=f"for all the models: {about}")
        add("--config", type=Path, metavar="FILE", help="a TOML file, whose [sweep] table has lists of values")
        hosting.add_selection(parser)
        hosting.add_adjustments(parser)
        add("-o", "--output", metavar="DIR", help="the folder for the cells' run folders")
        add("--cells", type=int, default=16, metavar="COUNT", help="cells that are open at once (default: 16)")
        add("--dry-run", action="store_true", help="check every cell and count its episodes, and call no model")
        parser.epilog = "To vary any other key, repeat --set with it. -c and [budget] are for all the cells together."

    def run(self, arguments: Namespace) -> int:
        _take_single_values(arguments)
        grid = Grid.of(arguments)
        batch = hosting.Batch(grid.base)
        folder = _folder(grid, arguments)
        with hosting.stdout_reserved():
            cells = asyncio.run(checked_cells(grid, batch, folder, dry_run=arguments.dry_run))
        if arguments.dry_run:
            _present_plan(cells, as_json=arguments.json)
            return 0
        interrupted = False
        with locked(folder), hosting.stdout_reserved():
            for cell in cells:
                batch.add(cell.run, cell.folder)
            for run in runs_in(folder):
                batch.count(run.usage)
            print(f"Sweeping into {folder}", file=sys.stderr)
            try:
                hosting.run_interruptibly(play(cells, batch, folder, arguments.cells), show(cells, batch))
            except asyncio.CancelledError:
                interrupted = True
        table = rc.tabulate([cell.folder for cell in cells])
        status = hosting.present_table(table, "json" if arguments.json else "text")
        if status:
            print("Some cells are not complete. The command goes on with them when it is run again.", file=sys.stderr)
        return 130 if interrupted else status


def _take_single_values(arguments: Namespace) -> None:
    if arguments.cells < 1:
        raise UsageError("--cells must be at least 1.")
    for flag in _FOR_ALL_MODELS:
        name = flag.removeprefix("--").replace("-", "_")
        values = set(getattr(arguments, name) or ())
        if len(values) > 1:
            raise UsageError(
                f"{flag} is for all the models. To give each its own, use --config with a file that has: "
                f'[sweep] model = [{{name = "A", {name} = "..."}}, {{name = "B", {name} = "..."}}]'
            )
        setattr(arguments, name, values.pop() if values else None)


def _folder(grid: Grid, arguments: Namespace) -> Path:
    output = grid.base.get("run", {}).get("output")
    if not (output or arguments.dry_run):
        raise UsageError("A sweep needs a folder, so that the same command can finish it. Name one with -o.")
    folder = Path(output or "sweep").expanduser().absolute()  # a task's code may change the working directory
    if (folder / "run.json").exists():
        raise UsageError(f"{folder} holds a single run. A sweep needs a folder of its own.")
    return folder


def _present_plan(cells: Sequence[Cell], *, as_json: bool) -> None:
    scored = {cell.folder: _scored(cell.folder) for cell in cells}
    total, done = total_episodes(cells), sum(scored.values())
    if as_json:
        listed = [
            {"run": str(each.folder), "episodes": each.run.episodes, "scored": scored[each.folder]} for each in cells
        ]
        print_json({"cells": listed, "episodes": total, "scored": done})
        return
    rows = [(cell.folder.name, _count(cell.run.episodes, scored[cell.folder])) for cell in cells]
    print_rows([*rows, ("in all", f"{len(cells):,} cells, {_count(total, done)}")])


def _scored(folder: Path) -> int:
    with contextlib.suppress(UsageError):  # it has not begun
        return rc.Run(folder).summary.scored
    return 0


def _count(episodes: int | None, scored: int) -> str:
    text = "episodes without a known end (see -n)" if episodes is None else f"{episodes:,} episodes"
    return f"{text}, of which {scored:,} are scored" if scored else text
