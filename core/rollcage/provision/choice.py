"""Which spec a task gets, and which runtime can honour it."""

import functools
import inspect
import logging
from collections.abc import Iterator, Sequence

from rollcage.config.backends import build
from rollcage.contracts import Kit, Runtime
from rollcage.errors import UsageError
from rollcage.plugins.registry import installed
from rollcage.provision.compose import composer, is_nested
from rollcage.provision.provisioner import Provisioner
from rollcage.sandbox.network import narrowed
from rollcage.tasks.spec import SandboxSpec, labelled

log = logging.getLogger(__name__)

_POLICIES = ("network", "setup_network", "scoring_network")
_CAPABILITY_FOR = {
    "image": "images",
    "dockerfile": "builds",
    "compose": "compose",
    "cpus": "limits",
    "memory_mb": "limits",
    "processes": "limits",
    "disk_mb": "disk",
    "gpus": "gpus",
    "user": "users",
}


def combined(defaults: SandboxSpec, asked: SandboxSpec | None) -> tuple[SandboxSpec, list[str]]:
    """The task's spec over the config's, and a note for each policy that the config narrowed."""
    fields = {name: getattr(defaults, name) for name in SandboxSpec.model_fields}
    fields |= _redefined(type(defaults))
    notes = []
    if asked:
        given = {name: value for name, value in vars(asked).items() if value is not None}
        if asked.image or asked.dockerfile:
            fields |= {"image": None, "dockerfile": None}
        fields |= given | {"env": defaults.env | asked.env}
        for name, ceiling in (
            ("network", defaults.network),
            ("setup_network", defaults.setup_network or defaults.network),
            ("scoring_network", defaults.scoring_network or defaults.network),
        ):
            if name in given and ceiling is not None and (allowed := narrowed(given[name], ceiling)) != given[name]:
                fields[name] = allowed
                notes.append(f"the task's {name} {given[name]} was narrowed to {allowed} by the config")
    if fields["image"] and fields["dockerfile"]:
        raise UsageError("a sandbox takes an image or a Dockerfile, not both.")
    if fields["network"] == "open" and fields["setup_network"] not in (None, "open"):
        raise UsageError("setup_network cannot be narrower than a network that is open.")
    return SandboxSpec.model_construct(**fields), notes


@functools.cache
def _redefined(config: type[SandboxSpec]) -> dict[str, None]:
    """The spec's newer fields that a runtime's config declares for itself, with a meaning of its own."""
    own = {name for kind in config.__mro__ if kind is not SandboxSpec for name in inspect.get_annotations(kind)}
    return dict.fromkeys(own & {"diff", "skills_dir", "reuse_setup"})


def for_grader(defaults: SandboxSpec, spec: SandboxSpec) -> SandboxSpec:
    """The fresh sandbox in which a task with this spec is graded."""
    asked = spec.grader or SandboxSpec()
    own_image = {"compose": None} if asked.image or asked.dockerfile else {}
    network = asked.network or spec.scoring_network or spec.network
    ceiling = defaults.scoring_network or defaults.network
    like = spec.model_copy(update=dict.fromkeys((*_POLICIES, "artifacts", "grader")) | own_image | {"network": ceiling})
    fresh, _ = combined(like, asked.model_copy(update={"network": network, "setup_network": None}))
    return labelled(fresh, spec.episode_labels())


def needs(spec: SandboxSpec, kits: Sequence[Kit], *, isolated: bool = True) -> dict[str, str]:
    """The capability that each of the spec's settings calls for."""
    needed = {name: capability for name, capability in _CAPABILITY_FOR.items() if getattr(spec, name) is not None}
    needed |= {name: "isolation" for name in _POLICIES if getattr(spec, name) not in (None, "open")}
    if any(isolated or not kit.on_host() for kit in kits):
        needed["a kit"] = "mounts"
    return needed | ({"workdir": "isolation"} if (spec.workdir or "").startswith("/") else {})


def refuse_unfit(name: str, runtime: Runtime, spec: SandboxSpec, kits: Sequence[Kit] = ()) -> None:
    wanted = needs(spec, kits, isolated="isolation" in runtime.capabilities)
    if unmet := [setting for setting, needed in wanted.items() if needed not in runtime.capabilities]:
        raise UsageError(
            f"the runtime {name} cannot honour {' or '.join(unmet)}. See `rollcage plugins` for one that can."
        )
    _admit(runtime, spec)


def _admit(runtime: Runtime, spec: SandboxSpec) -> None:
    runtime.admit(spec)
    if spec.compose and is_nested(runtime, spec):
        composer().services(spec.compose)


class Provisioners:
    """The provisioners of one `[runtime]` table: the named runtime's, or else the best one's for each kind of spec."""

    def __init__(self, defaults: SandboxSpec, named: tuple[str, Runtime] | None, patience: float = 0) -> None:
        """`patience` is how many seconds an outage of an engine is waited out."""
        self._patience = patience
        self.defaults = defaults
        self._named = named
        self._candidates: list[tuple[str, Runtime]] = []
        self._chosen: dict[frozenset[str], str] = {}
        self._provisioners: dict[str, Provisioner] = {}

    def for_spec(self, spec: SandboxSpec, kits: Sequence[Kit]) -> tuple[str, Provisioner]:
        """Raises `UsageError`."""
        wanted = frozenset(needs(spec, kits).values())
        if wanted not in self._chosen:
            name, runtime = self._named or self._best(spec, kits)
            refuse_unfit(name, runtime, spec, kits)
            if name not in self._provisioners and "isolation" not in runtime.capabilities:
                log.warning(
                    "The runtime %s isolates nothing: what runs there can use your files and your network.", name
                )
            self._provisioners.setdefault(name, Provisioner(runtime, self._patience))
            self._chosen[wanted] = name
        provisioner = self._provisioners[self._chosen[wanted]]
        _admit(provisioner.runtime, spec)
        return self._chosen[wanted], provisioner

    async def close(self) -> None:
        for provisioner in self._provisioners.values():
            await provisioner.close()

    def _best(self, spec: SandboxSpec, kits: Sequence[Kit]) -> tuple[str, Runtime]:
        reasons = []
        self._candidates = self._candidates or sorted(_candidates(), key=lambda pair: -pair[1].preference)
        for name, runtime in self._candidates:
            try:
                refuse_unfit(name, runtime, spec, kits)
                runtime.check()
            except UsageError as error:
                reasons.append(f"\n  {name}: {error}")
            else:
                return name, runtime
        advice = "".join(reasons) or " Install one, as with: rollcage plugins install bubblewrap podman"
        raise UsageError(f"it needs a sandbox, and no isolating runtime can give it one here.{advice}")


def _candidates() -> Iterator[tuple[str, Runtime]]:
    for entry in installed().entries("runtime"):
        try:
            runtime = build(Runtime, entry.name, {}, "runtime")
        except UsageError:  # broken, or it needs settings: either way it is for those who name it
            continue
        if "isolation" in runtime.capabilities and "remote" not in runtime.capabilities:
            yield entry.name, runtime
