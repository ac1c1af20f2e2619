"""Finding and removing Compose projects by their labels, which needs no Compose program."""

from typing import Any

from rollcage_docker.engine import Json

PROJECT = "com.docker.compose.project"
SERVICE = "com.docker.compose.service"


def containers(api: Any, label: str) -> list[Json]:
    return _having(label, api.containers(all=True, filters={"label": PROJECT}))


def names(api: Any, label: str) -> set[str]:
    return {part["Labels"][PROJECT] for parts in _parts(api, label) for part in parts}


def remove(api: Any, name: str) -> None:
    boxes, networks, volumes = ([p for p in parts if p["Labels"][PROJECT] == name] for parts in _parts(api, name))
    for box in boxes:
        api.remove_container(box["Id"], v=True, force=True)
    for network in networks:
        api.remove_network(network["Name"])
    for volume in volumes:
        api.remove_volume(volume["Name"], force=True)


def _parts(api: Any, label: str) -> list[list[Json]]:
    networks, volumes = api.networks(), api.volumes()["Volumes"] or ()
    return [containers(api, label), _having(label, networks), _having(label, volumes)]


def _having(label: str, parts: Any) -> list[Json]:
    return [part for part in parts if (part.get("Labels") or {}).get(PROJECT, "").startswith(label)]
