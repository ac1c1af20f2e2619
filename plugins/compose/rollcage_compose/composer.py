"""The composer: Compose itself starts the services, and waits for their health checks."""

import copy
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import rollcage as rc
from rollcage.contracts import Box, Composer, in_thread
from rollcage.errors import SandboxError
from rollcage.records import Json
from rollcage_compose import builds, host_files, program, project, remote

HEALTH_SECONDS = 540  # within the core's deadline for making a box

_UP = ("up", "--wait", f"--wait-timeout={HEALTH_SECONDS}")
_SUBNET_TAKEN = re.compile(r"overlaps|already (being )?used", re.IGNORECASE)
_TRIES = 6
_LOGS_SHOWN = 3  # services

Run = Callable[[Json, Sequence[str]], Awaitable[str]]
"""Runs Compose on a project with these arguments, and returns its output."""


class Compose(Composer):
    """A composer that starts a task's services with Docker Compose."""

    def services(self, file: Path) -> Mapping[str, str | None]:
        return {
            name: None if service["image"] == project.UNNAMED else service["image"]
            for name, service in project.load(file)["services"].items()
        }

    def hosts(self, file: Path) -> Sequence[str]:
        names = []
        for name, service in project.load(file)["services"].items():
            aliases = [
                alias for net in service.get("networks", {}).values() for alias in (net or {}).get("aliases", ())
            ]
            names += [name, service.get("hostname", name), *aliases]
        return list(dict.fromkeys(names))

    def project(self, file: Path) -> Json:
        return copy.deepcopy(project.load(file))

    async def prepare(self, engine: str, file: Path) -> None:
        whole = await in_thread(project.load, file)
        if pull := _pull(whole):
            await program.run(engine, "rollcage", whole, pull)
        if recipes := builds.to_build(whole):
            await builds.build(engine, recipes)

    async def up(
        self, engine: str, name: str, spec: rc.SandboxSpec, mounts: Mapping[str, Path], sealed: Mapping[str, str]
    ) -> None:
        assert spec.compose
        whole = await in_thread(project.load, spec.compose)
        await _up(partial(project.for_running, whole, spec, mounts, sealed), partial(program.run, engine, name))

    def digest(self, spec: rc.SandboxSpec) -> str:
        return host_files.digest(project.with_main(spec))

    async def prepare_on(self, machine: rc.Sandbox, spec: rc.SandboxSpec) -> None:
        whole = await in_thread(project.with_main, spec)
        await host_files.send(machine, whole)
        await remote.install(machine)
        await remote.start(machine)
        if pull := _pull(whole):
            await remote.compose(machine, host_files.relocated(whole), pull)
        if recipes := builds.to_build(host_files.relocated(whole)):
            await remote.build(machine, recipes, whole)
        await remote.stop(machine)

    async def up_on(
        self, machine: rc.Sandbox, spec: rc.SandboxSpec, mounts: Sequence[str]
    ) -> Mapping[str, tuple[Box, Sequence[str]]]:
        assert spec.compose
        whole = await in_thread(lambda: host_files.relocated(project.with_main(spec)))
        fit = partial(project.for_running, whole, spec, {place: Path(place) for place in mounts}, remote.SEALED)
        await remote.start(machine)
        await _up(fit, partial(remote.compose, machine))
        services = await remote.services(machine)
        main, enter = services[project.MAIN]
        if main.workdir == "/":
            main = replace(main, workdir=Box.workdir, lacks_workdir=True)
        main = replace(main, services=[*services], neighbours=self.hosts(spec.compose))
        return services | {project.MAIN: (main, enter)}


def _pull(whole: Json) -> Sequence[str]:
    """Compose's arguments for pulling the images that are not built, if there are any."""
    services = whole["services"].items()
    names = [name for name, service in services if service["image"] != project.UNNAMED and "build" not in service]
    return ["pull", "--quiet", "--policy=missing", *names] if names else []


async def _up(fit: Callable[[], Json], run: Run) -> None:
    """Each try draws other subnets."""
    for tries in range(1, _TRIES + 1):
        fitted = fit()
        try:
            await run(fitted, _UP)
            return
        except SandboxError as error:
            if tries == _TRIES or not _SUBNET_TAKEN.search(str(error)):
                raise SandboxError(f"{error}{await _log_tails(fitted, run)}", fatal=error.fatal) from None


async def _log_tails(fitted: Json, run: Run) -> str:
    """The end of the log of each service that has ended or is unhealthy. Those that failed come first."""
    text = ""
    with suppress(SandboxError, ValueError):  # the failure itself is still reported
        listing = await run(fitted, ["ps", "--all", "--format=json"])
        services = [json.loads(line) for line in listing.splitlines() if line.startswith("{")]
        failed = [each for each in services if each["State"] not in ("created", "running") or _unhealthy(each)]
        failed.sort(key=lambda each: not (each["ExitCode"] or _unhealthy(each)))
        for name in [each["Service"] for each in failed[:_LOGS_SHOWN]]:
            log = await run(fitted, ["logs", "--no-log-prefix", "--tail=20", name])
            text += f"\nThe end of the log of {name}:\n{log[-2000:].strip() or '(empty)'}"
    return text


def _unhealthy(service: Json) -> bool:
    return "unhealthy" in f"{service.get('Health')} {service.get('Status')}"
