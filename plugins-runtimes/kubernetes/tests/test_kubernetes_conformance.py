import functools

import pytest

from rollcage.testing.runtimes import RuntimeConformance

pytestmark = pytest.mark.confined

# A pod takes seconds to start, so the default tier has those that depend most on the runtime's own code.
QUICK = {
    "test_streams_and_exit_codes_are_exact",
    "test_no_host_environment_leaks_in",
    "test_a_command_cannot_write_to_the_link",
    "test_users",
    "test_forwards_in_both_directions_with_half_close",
    "test_closing_ends_every_process_and_can_be_repeated",
    "test_a_failed_start_leaves_nothing",
}


class TestKubernetes(RuntimeConformance):
    """The runtime conformance suite, on a real cluster."""

    @pytest.fixture
    def runtime(self, make):
        return make()


def slow_copy(test):
    """Marking the suite's own function would mark it for every runtime."""

    @functools.wraps(test)
    async def copy(*arguments, **fixtures):
        await test(*arguments, **fixtures)

    return pytest.mark.slow(copy)


for name, test in vars(RuntimeConformance).items():
    if name.startswith("test_") and name not in QUICK:
        setattr(TestKubernetes, name, slow_copy(test))
