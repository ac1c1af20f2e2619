import pytest

import rollcage as rc
from rollcage_kubernetes.runtime import Kubernetes


@pytest.fixture
def space(cluster):
    """A namespace that tests share."""
    return cluster.usual


@pytest.fixture
def make(space):
    """Builds the runtime, with these settings over those of a namespace."""

    def make(within=space, **settings):
        table = within.table | settings
        return Kubernetes(Kubernetes.Config(**{key: value for key, value in table.items() if key != "type"}))

    return make


@pytest.fixture
def play(evaluate, space):
    """Plays tasks with the bash harness on the cluster."""

    def play(tasks, script, within=space, settings=None, **runtime):
        return evaluate(tasks, script, {"runtime": within.table | runtime} | (settings or {}), harness="bash")

    return play


@pytest.fixture
def compose(runtime_table, tmp_path):
    """Writes a Compose file, and returns the spec that has it. `runtime_table` puts Compose on the path."""

    def compose(text, **more):
        (tmp_path / "compose.yaml").write_text(text)
        return rc.SandboxSpec(compose=tmp_path / "compose.yaml", **more)

    return compose
