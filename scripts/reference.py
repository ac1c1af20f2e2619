"""Writes docs/reference and docs/schemas from the code. With --check, it says which pages differ instead."""

import argparse
import json
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby

import griffe
import surface
from pydantic import BaseModel, TypeAdapter

from rollcage.installation import entries
from rollcage.records import Episode, Json, dumps
from rollcage.store.folder import Manifest

PAGES = {
    "tasks": ("Python: writing and running tasks", ("rollcage", "rollcage.records", "rollcage.errors")),
    "contracts": (
        "Python: writing plugins",
        (
            "rollcage.contracts",
            "rollcage.events",
            "rollcage.tools",
            "rollcage.hosting",
            "rollcage.installation",
            "rollcage.terminal",
            "rollcage.transport",
        ),
    ),
    "testing": ("Python: testing", [name for name in surface.MODULES if name.startswith("rollcage.testing")]),
    "plugins": ("Python: what the plugins offer", [path.name for path in surface.PLUGINS]),
}


def _stub(name: str, thing: griffe.Object) -> str:
    """Its definition with no body."""
    doc = f'"""{thing.docstring.value}"""' if thing.docstring else ""
    if isinstance(thing, griffe.Attribute):
        value = None if thing.labels == {"instance-attribute"} else thing.value
        head = name + (f": {thing.annotation}" if thing.annotation else "") + (f" = {value}" if value else "")
        return f"{textwrap.shorten(head, 240, placeholder=' ...')}\n{doc}".strip()
    if isinstance(thing, griffe.Function):
        marks = "".join(f"@{label}\n" for label in sorted(thing.labels & {"abstractmethod", "classmethod"}))
        signature = thing.signature(name=name)
        head, body = f"{marks}{'async ' * ('async' in thing.labels)}def {signature}:", [doc]
    else:
        assert isinstance(thing, griffe.Class)
        head = f"class {name}({', '.join(map(str, thing.bases))}):".replace("()", "")
        members = surface.members(thing).items()
        body = [doc, *(_stub(key, member) for key, member in members if member.lineno)]
    text = "\n".join(filter(None, body))
    return f"{head}\n{textwrap.indent(text, '    ')}" if text else f"{head} ..."


def _section(title: str, things: dict[str, griffe.Object], intro: str = "") -> Iterator[str]:
    stubs = "\n\n".join(_stub(name, thing) for name, thing in things.items())
    yield from (f"## {title}", intro, f"```pyi\n{stubs}\n```") if things else ()


def _python(modules: Iterable[str]) -> Iterator[str]:
    shown: set[str] = set()
    for module in modules:
        things = {name: thing for name, thing in surface.names(module).items() if thing.path not in shown}
        shown |= {thing.path for thing in things.values()}
        docstring = surface.definition(module).docstring
        yield from _section(f"`{module}`", things, docstring.value if docstring else "")
        if module == "rollcage":
            reached = {path.rpartition(".")[2]: surface.definition(path) for path in surface.REACHED}
            yield from _section("What those take and give", reached, "Only Rollcage makes these.")
        if module == "rollcage.contracts":
            yield from _section("Hooks", surface.hooks())


def _table(header: str, rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join([header, re.sub(r"[^|]+", "---", header), *lines]) if lines else ""


def _commands() -> Iterator[str]:
    def usage(action: argparse.Action) -> str:
        value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
        return f"`{', '.join(action.option_strings)} {value}`".replace("` ", "`").replace(" `", "`")

    for name, summary, actions in surface.commands():
        yield from (f"## `rollcage {name}`", " ".join(summary.split()))
        yield _table("| Argument | Meaning |", ((usage(each), (each.help or "") % vars(each)) for each in actions))


def _type(schema: Json) -> str:
    if choices := schema.get("anyOf"):
        return " or ".join(dict.fromkeys(filter(None, map(_type, choices))))
    if values := schema.get("enum"):
        return " or ".join(f"`{value}`" for value in values)
    names = {"null": "", "string": "text", "array": "list", "object": "table"}
    return str(schema.get("format") or names.get(kind := schema.get("type", "object"), kind))


def _keys(model: type[BaseModel], prefix: str = "", defaults: BaseModel | None = None) -> dict[str, tuple[str, ...]]:
    """Each key's type, default and meaning."""
    keys: dict[str, tuple[str, ...]] = {}
    for name, field in model.model_fields.items():
        default = getattr(defaults, name) if defaults else field.default
        if isinstance(default, BaseModel):
            keys |= _keys(type(default), f"{prefix}{name}.", default)
            continue
        shown = "required" if field.is_required() and not defaults else ""
        if not (shown or field.default_factory or default in (None, "")):
            shown = f"`{dumps(default).decode()}`"
        kind = _type(TypeAdapter[object](field.annotation or object).json_schema())
        keys[f"{prefix}{field.alias or name}"] = kind, shown, field.description or surface.meaning(model, name)
    return keys


def _config() -> Iterator[str]:
    yield "A backend takes the keys of its kind, and its own. A key with no default here is optional."
    internal = {(entry.kind, entry.name) for entry in entries() if entry.internal}
    offered = (table for table in surface.tables() if table[:2] not in internal)
    for kind, tables in groupby(offered, key=lambda table: table[0]):
        backends = {name: _keys(model) for _, name, model in tables}
        first = next(iter(backends.values()))
        common = {key: row for key, row in first.items() if all(keys.get(key) == row for keys in backends.values())}
        alike: dict[str, list[str]] = {}
        for name, keys in backends.items():
            alike.setdefault(_key_table({key: keys[key] for key in keys if key not in common}), []).append(f"`{name}`")
        yield from (f"## {kind.capitalize()}", _key_table(common))
        for table, names in alike.items() if kind != "config" else ():
            yield from (f"### {', '.join(names)}", table or "No keys of its own.")


def _key_table(keys: dict[str, tuple[str, ...]]) -> str:
    return _table("| Key | Type | Default | Meaning |", ((f"`{key}`", *row) for key, row in keys.items()))


def pages() -> Iterator[tuple[str, str]]:
    parts = {name: (title, _python(modules)) for name, (title, modules) in PAGES.items()}
    parts |= {"commands": ("Commands", _commands()), "config": ("Config keys", _config())}
    for name, (title, blocks) in parts.items():
        head = [f"# {title}", "<!-- Written by scripts/reference.py. -->"]
        yield f"reference/{name}.md", "\n\n".join(filter(None, [*head, *blocks])) + "\n"
    records: dict[str, type[BaseModel]] = {"episode": Episode, "run": Manifest}
    for name, model in records.items():
        yield f"schemas/{name}.json", json.dumps(model.model_json_schema(mode="serialization"), indent=1) + "\n"


def main() -> None:
    paths = {surface.ROOT / "docs" / name: text for name, text in pages()}
    stale = {path: text for path, text in paths.items() if not path.exists() or path.read_text() != text}
    if stale and "--check" in sys.argv:
        sys.exit(f"Out of date: {', '.join(path.name for path in stale)}. Run scripts/reference.py.")
    for path, text in stale.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
