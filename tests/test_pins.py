"""The scripts install the pins, so these must suit every Python that the README names."""

import importlib.metadata
import json
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import rollcage as rc
from rollcage.plugins.catalog import names_of


def test_each_pin_installs_on_the_first_python_3_11():
    lines = (Path(__file__).parents[1] / "constraints.txt").read_text().splitlines()[1:]
    pins = {(canonicalize_name(name), version) for name, version in (line.split("==") for line in lines)}
    needs = {
        package.name: package.metadata.get("Requires-Python") or ""
        for package in importlib.metadata.distributions()
        if (canonicalize_name(package.name), package.version) in pins
    }
    assert needs
    assert {name: python for name, python in needs.items() if "3.11.0" not in SpecifierSet(python)} == {}


@pytest.mark.parametrize("name", [name for name in names_of("harness") if name not in ("acp", "audit")])
def test_each_agents_dependencies_are_pinned_for_its_default_version_with_no_address(name):
    harness = rc.find("harness", name)
    config = harness(harness.Config()).kit().config
    text = (config.lock if hasattr(config, "lock") else config.constraints).read_text()
    assert "://" not in text
    if hasattr(config, "lock"):
        assert json.loads(text)["packages"][""]["dependencies"] == config.packages, "run scripts/pin_kits.py"
    else:
        assert all("==" in line for line in text.splitlines())
