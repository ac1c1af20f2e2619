"""From a config's tables to the backends that they choose."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from rollcage.config.schema import Choice, Config
from rollcage.config.validation import validate
from rollcage.contracts import Backend, Env, Harness, Provider, Reward, Runtime, RuntimeSettings
from rollcage.errors import UsageError, nearest
from rollcage.plugins import catalog
from rollcage.plugins.registry import installed
from rollcage.records import Json

B = TypeVar("B", bound=Backend)

DEFAULT_PROVIDER = "http"  # for a model that is given by its address
_OPEN_TABLES = ("taskset", "model", "runtime")


def parse(tables: Mapping[str, Any]) -> Config:
    """Check every table that needs no plugin."""
    closed = dict(tables)
    later = {name: closed.pop(name) for name in _OPEN_TABLES if isinstance(closed.get(name), dict)}
    for name, field in Config.model_fields.items():
        if isinstance(field.default, Choice) and isinstance(closed.get(name), dict):
            closed[name] = {"type": field.default.type, **closed[name]}
    return validate(Config, closed).model_copy(update=later)


def build(base: type[B], name: str, table: Mapping[str, Any], where: str, also: tuple[str, ...] = ()) -> B:
    entry = installed().entry(base.__name__.lower(), name)
    backend: type[B] = entry.load()
    if not (isinstance(backend, type) and issubclass(backend, base)):
        raise UsageError(f"The {entry.kind} {name} of {entry.distribution} is not a subclass of {base.__name__}.")
    return backend(validate(backend.Config, table, where, also=also))


def _chosen(base: type[B], choice: Choice) -> B:
    return build(base, choice.type, choice.settings, base.__name__.lower(), ("type",))


def _choice(table: Json) -> Choice:
    return validate(Choice, table, "runtime")


def _provider(table: Json) -> Provider:
    if not (name := table.get("name")):
        raise UsageError("No model is named. Give one with -m, such as -m openai/gpt-5 or -m local.")
    if table.get("base_url") and not table.get("provider"):
        table = {**table, "provider": DEFAULT_PROVIDER}
    provider = str(table.get("provider") or str(name).partition("/")[0])
    if not (
        table.get("provider") or installed().has("provider", provider) or catalog.provider_of("provider", provider)
    ):
        known = (entry.name for entry in installed().entries("provider"))
        raise UsageError(
            f"The model {name} names no provider. Write it as PROVIDER/NAME, or add --base-url. "
            + nearest(provider, known)
        )
    return build(Provider, provider, table, "model")


@dataclass(frozen=True)
class Backends:
    provider: Provider
    harness: Harness
    env: Env
    reward: Reward | None
    runtime: Runtime | None
    """Where the config names one."""

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(
            harness=_chosen(Harness, config.harness),
            env=_chosen(Env, config.env),
            reward=_chosen(Reward, config.reward) if config.reward else None,
            runtime=_chosen(Runtime, _choice(config.runtime)) if config.runtime.get("type") else None,
            provider=_provider(config.model),
        )

    def all(self) -> list[Backend]:
        return [backend for backend in vars(self).values() if backend]

    def sandbox_defaults(self, config: Config) -> RuntimeSettings:
        return (
            self.runtime.config if self.runtime else validate(RuntimeSettings, config.runtime, "runtime", also=["type"])
        )

    def resolved(self, config: Config) -> Json:
        """The config as JSON, with each backend's defaults written out."""
        tables = config.model_dump(mode="json")
        tables["runtime"] |= self.sandbox_defaults(config).model_dump(mode="json", by_alias=True)
        for name, backend in vars(self).items():
            if backend:
                tables["model" if name == "provider" else name] |= backend.config.model_dump(mode="json", by_alias=True)
        return tables
