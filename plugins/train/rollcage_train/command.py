"""`rollcage prefixes`."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import rollcage as rc
from rollcage.contracts import Command
from rollcage.records import Episode, Json
from rollcage_train.prefixes import breaks_in
from rollcage_train.rows import flaw_of

_EXAMPLES = 3


class Prefixes(Command):
    """Say where and why a run's conversations broke their token prefix."""

    def configure(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="DIR")
        parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    def run(self, arguments: Namespace) -> int:
        report = _report(rc.Run(arguments.folder))
        if arguments.json:
            print(json.dumps(report))
            return 0
        lines = [f"{report['episodes']:,} episodes, {report['turns']:,} turns, {len(report['breaks']):,} breaks"]
        for cause, count in report["causes"].items():
            lines.append(f"{count:,} x {cause}")
            examples = [each for each in report["breaks"] if each["cause"] == cause][:_EXAMPLES]
            lines += ["    episode {episode}, {agent}, turn {turn}: {detail}".format(**each) for each in examples]
        flaws = Counter(report["untrainable"].values())
        lines += [f"{count:,} x untrainable: {flaw}" for flaw, count in flaws.most_common(10)]
        for line in lines:
            print(line if line.isprintable() else ascii(line))
        return 0


def _report(episodes: Iterable[Episode]) -> Json:
    count, turns, breaks, untrainable = 0, 0, [], {}
    for episode in episodes:
        count += 1
        if flaw := flaw_of(episode):
            untrainable[episode.id] = flaw
        for trace in (trace for trace in episode.traces if trace.training):
            turns += len(trace.turns)
            breaks += [{"episode": episode.id, "agent": trace.agent, **asdict(each)} for each in breaks_in(trace)]
    causes = dict(Counter(each["cause"] for each in breaks).most_common())
    return {"episodes": count, "turns": turns, "causes": causes, "breaks": breaks, "untrainable": untrainable}
