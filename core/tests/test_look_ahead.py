"""Episodes that get their sandboxes ready while others hold the slots."""

import asyncio

import pytest

import rollcage as rc

pytestmark = pytest.mark.confined

ready, ended = [], []


class Job(rc.Task):
    async def setup(self, sandbox):
        if self.prompt == "broken":
            raise RuntimeError("no")
        ready.append(self.prompt)

    @rc.reward
    def done(self, trace):
        ended.append(self.prompt)
        return trace.last_reply == "Done."


class WithTeardown(Job):
    @rc.teardown
    def undo(self):
        pass


@pytest.fixture
def play(evaluate, runtime_table):
    """Gives the run, the most episodes that were set up at once, and the most that were with the model at once."""

    def play(tasks, expected, runtime="bubblewrap", **settings):
        async def script(call):
            asking.append(call)
            async with asyncio.timeout(60):
                while not ended and len(ready) < expected:
                    await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)  # in which any more would be set up
            peaks.append((len(ready) - len(ended), len(asking)))
            asking.pop()
            return "Done."

        asking, peaks = [], []
        ready.clear()
        ended.clear()
        tables = {"runtime": runtime_table(runtime), "harness.type": "bash", "run.concurrency": 2} | settings
        run = evaluate(tasks, script, tables)
        return run, *map(max, zip(*peaks, strict=True))

    return play


@pytest.mark.parametrize(
    ("kind", "runtime", "settings", "most", "slots"),
    [
        (Job, "bubblewrap", {}, 2, 2),  # its set-up might start a timer
        (Job, "bubblewrap", {"runtime.reuse_setup": True}, 4, 2),
        (Job, "bubblewrap", {"run.look_ahead": 1}, 3, 2),
        (Job, "bubblewrap", {"run.look_ahead": 0}, 2, 2),
        (Job, "bubblewrap", {"run.concurrency": 1, "runtime.reuse_setup": True}, 1, 1),
        (Job, "subprocess", {"run.look_ahead": 2}, 2, 2),
        (WithTeardown, "bubblewrap", {"run.look_ahead": 2}, 2, 2),
    ],
)
def test_only_so_many_are_ready_and_no_more_talk_than_there_are_slots(play, kind, runtime, settings, most, slots):
    run, set_up, asking = play([kind(prompt=str(number)) for number in range(5)], most, runtime, **settings)
    assert ([episode.reward for episode in run.episodes], set_up, asking) == ([1] * 5, most, slots)


def test_one_that_fails_while_it_waits_loses_no_slot(play):
    prompts = ["a", "b", "broken", "broken", "broken", "c", "d"]
    tasks = [Job(id=str(at), prompt=prompt) for at, prompt in enumerate(prompts)]
    run, _, asking = play(tasks, 2, **{"run.look_ahead": 2})
    assert (sorted(episode.status for episode in run.episodes), asking) == (["error"] * 3 + ["scored"] * 4, 2)
