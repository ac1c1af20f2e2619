"""The harness, against a small agent of our own. That needs no isolation, so these tests run anywhere."""

import asyncio
import json
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

import rollcage as rc
from rollcage.builtins.single import Single
from rollcage.errors import UsageError
from rollcage.plugins.registry import installed
from rollcage.records import Image, Message, Text
from rollcage.testing import Fault
from rollcage.testing.harnesses import TwoTurns
from rollcage_acp import AcpHarness, logs, session, wire
from rollcage_acp.generic import GenericAcp

AGENT = Path(__file__).with_name("small_agent.py")
HANG = "import time; time.sleep(600)"
NOISE = "noise " * 2000 + " last words\n"
PICTURE = "data:image/png;base64,iVBORw0KGgo="


class Plain(rc.Task):
    """A task that rewards the reply "Done." and nothing else."""

    @rc.reward
    def done(self, trace: rc.Trace) -> bool:
        return trace.last_reply == "Done."


class Adding(Plain):
    """A task with a tool that adds."""

    @rc.tool
    def add(self, a: int, b: int) -> int:
        """Add two integers."""
        return a + b


def showing(url):
    return Plain(prompt=[Message(role="user", content=[Text(text="Look."), Image(url=url)])])


@pytest.fixture
def play(evaluate):
    """`first` is Python for the agent to run as it starts. Further keywords are settings, with `__` for the dot."""

    def play(script="Done.", task=None, first="", **more):
        settings = {
            "runtime.type": "subprocess",
            "harness.type": "acp",
            "harness.command": [sys.executable, str(AGENT), first],
        } | {key.replace("__", "."): value for key, value in more.items()}
        run = evaluate([task or Plain(prompt="Hi")], script, settings)
        return run.episodes[0], run.calls

    return play


def complaint(episode):
    assert (episode.status, episode.reward, episode.error.kind) == ("error", None, "harness")
    return episode.error.message


def kept_logs(episode):
    return {piece.name: piece.text for piece in episode.traces[0].evidence if piece.kind == "agent"}


def test_user_turns_share_a_session_and_its_system_prompt(play):
    with installed().lending("env", "two-turns", f"{TwoTurns.__module__}:TwoTurns"):
        episode, _ = play(
            ["One.", "Done."], Plain(prompt="é\n\x00世界", system_prompt="Be brief."), env__type="two-turns"
        )
    [branch] = episode.traces[0].branches()
    assert [message.text for message in branch] == ["Be brief.", "é\n\x00世界", "One.", "Now the second job.", "Done."]
    assert episode.reward == 1


def test_a_turn_with_no_text_is_scored(play):
    episode, _ = play("")
    assert (episode.status, episode.reward, episode.stop_reason) == ("scored", 0, "done")


def test_the_answer_is_the_models_whatever_the_agent_says(play):
    episode, _ = play("!show('Done.')")
    assert (episode.status, episode.reward) == ("scored", 0)


def test_a_call_for_a_title_does_not_replace_the_answer(play):
    episode, calls = play(["!tell('Go on.'); show('Do'); show('ne.'); tell('Title?')", "Done.", "Hi"])
    assert (episode.reward, calls[-1].prompt) == (1, "Title?")


def test_a_failed_call_is_the_providers_though_the_agent_dies_of_it(play):
    episode, _ = play(Fault(400, "the scripted refusal"))
    assert episode.error.kind == "provider"
    assert "the scripted refusal" in episode.error.message


def test_the_tasks_tools_are_named_in_the_session_and_the_log_has_no_token(play):
    leak = "print(os.environ['OPENAI_API_KEY'], session['mcpServers'][0]['headers'][0]['value'], file=sys.stderr)"
    episode, calls = play([f"!{leak}; tell(use('add', a=40, b=2))", "Done."], Adding(prompt="Hi"))
    assert calls[1].prompt == "42"
    assert kept_logs(episode) == {"standard error": f"{NOISE}[redacted] Bearer [redacted]\n"}


def test_an_agent_that_ignores_the_tasks_tools_is_not_scored(play):
    episode, _ = play(task=Adding(prompt="Hi"))
    assert (episode.reward, episode.error.kind, episode.error.blame) == (None, "harness", "task")
    assert "never asked for the task's tools" in episode.error.message


def test_an_image_arrives(play):
    _, [call] = play(task=showing(PICTURE))
    assert call.messages[0].content[1].url == PICTURE


def test_a_system_prompt_can_lead_the_first_message(play):
    task = Plain(prompt="Hi", system_prompt="Be brief.")
    _, [call] = play(task=task, first="del hello['agentCapabilities']", harness__inline_system_prompt=True)
    assert [(message.role, message.text) for message in call.messages] == [("user", "Be brief.\n\nHi")]


def test_permission_is_granted_once_and_the_hosts_files_are_not_served(play):
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("reject_once", "allow_always", "allow_once")]
    permission = f"ask('session/request_permission', toolCall=dict(toolCallId='1'), options={options})"
    _, calls = play([f"!tell(json.dumps([{permission}, ask('fs/read_text_file', path={str(AGENT)!r})]))", "Done."])
    granted, refused = json.loads(calls[1].prompt)
    assert granted["result"] == {"outcome": {"outcome": "selected", "optionId": "allow_once"}}
    assert refused["error"]["code"] == -32601  # no such method


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({"first": "sys.exit(3)"}, "exited with code 3"),
        ({"script": "!os._exit(4)"}, "exited with code 4"),
        ({"script": "!os.system('sleep 600 &'); os.kill(os.getpid(), 9)"}, "exited with code 137"),
        ({"first": HANG, "harness__startup_seconds": 4}, "was not ready in 4 s (harness.startup_seconds)"),
        ({"script": f"!{HANG}", "harness__silence_seconds": 2}, "said nothing for 2 s (harness.silence_seconds)"),
        ({"first": "print('Welcome!')"}, "wrote a line that is not JSON-RPC: 'Welcome!'"),
        ({"script": "!print([1])"}, "wrote a line that is not JSON-RPC: '[1]'"),
        ({"script": "!print('[' * 100_000)"}, "wrote a line that is not JSON-RPC: '[[["),
        ({"script": "!while True: print('x' * 4096, end='')"}, "wrote a line of more than 1 MiB"),
        ({"first": "hello = []"}, "gave a malformed InitializeResponse"),
        ({"first": "say(id=hear()['id'], error=dict(code=-32000, message='Log in'))"}, "reported an error: Log in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_agent_is_a_harness_error_with_the_end_of_its_stderr(play, monkeypatch, how, expected):
    monkeypatch.setattr(wire, "LONGEST_LINE", 1 << 20)
    episode, _ = play(**how)
    assert kept_logs(episode) == {"standard error": NOISE}
    message = complaint(episode)
    assert f"the agent {expected}" in message
    assert message.endswith("noise  last words")
    assert len(message) < 2500


@pytest.mark.parametrize(
    ("task", "first", "expected"),
    [
        (None, "hello['protocolVersion'] = 9", "speaks version 9 of ACP"),
        (None, "tell = id", "without calling the model"),
        (Adding(prompt="Hi"), "del hello['agentCapabilities']", "takes no MCP server"),
        (Plain(prompt="Hi", system_prompt="Be brief."), "del hello['agentCapabilities']", "inline_system_prompt"),
        (showing(PICTURE), "del hello['agentCapabilities']", "has an image, and this agent takes none"),
        (showing("https://example.com/a.png"), "", "needs an image's bytes"),
        (Plain(prompt=[Message(role="assistant", content="Hi")]), "", "user messages only"),
    ],
    ids=["version", "idle", "tools", "system", "image", "link", "role"],
)
def test_what_an_agent_cannot_do_is_named(play, task, first, expected):
    episode, calls = play(task=task, first=first)
    assert expected in complaint(episode)
    assert not calls


def test_an_error_in_a_turn_is_quoted(play):
    episode, _ = play("!say(id=request['id'], error=dict(code=1, message='Lost', data=dict(where='here')))")
    assert complaint(episode) == 'the agent reported an error: Lost {"where":"here"}'


def test_a_missing_program_is_named(play):
    assert "no-such-agent" in complaint(play(harness__command=["no-such-agent"])[0])


def test_a_command_is_required(play):
    with pytest.raises(UsageError, match=r"harness\.command is needed"):
        play(harness__command=[])


class Watched(Plain):
    """A task that records whether the agent was asked to cancel."""

    @rc.metric
    async def asked(self, sandbox: rc.Sandbox) -> bool:
        return (await sandbox.exec("cat heard")).stdout == "session/cancel"

    @rc.metric
    async def serving(self, sandbox: rc.Sandbox) -> bool:
        take = "import fcntl; fcntl.flock(open('lock'), fcntl.LOCK_EX)"
        return (await sandbox.exec([sys.executable, "-c", take], timeout=3)).timed_out


@pytest.mark.parametrize(("ending", "obeys"), [("await_cancel()", True), (HANG, False)], ids=["obeys", "deaf"])
def test_at_a_limit_an_agent_is_asked_to_stop_and_killed_only_if_it_will_not(play, ending, obeys):
    episode, _ = play(f"!{ending}", Watched(prompt="Hi"), first="serve()", limits__seconds=2)
    assert (episode.status, episode.stop_reason) == ("scored", "time")
    assert episode.traces[0].metrics == {"asked": obeys, "serving": obeys}
    assert kept_logs(episode) == {"standard error": NOISE}


def test_an_agent_that_will_not_exit_is_killed_and_still_scored(play, monkeypatch):
    monkeypatch.setattr(session, "EXIT_SECONDS", 0.1)
    episode, _ = play(first="import atexit, time; atexit.register(time.sleep, 600)")
    assert episode.reward == 1


@pytest.fixture
def log_files(monkeypatch):
    """Has the harness name these log files. `long.log` has 1,000 lines, and a read of `stuck.log` never ends."""

    def log_files(*names):
        async def launch(self, seat, home, original=GenericAcp.launch):
            await seat.sandbox.exec("seq 1000 > long.log; mkfifo stuck.log", cwd=home)
            return replace(await original(self, seat, home), log_files=[f"{home}/{name}" for name in names])

        monkeypatch.setattr(GenericAcp, "launch", launch)

    return log_files


def test_a_log_file_keeps_its_last_whole_lines(play, log_files, monkeypatch):
    log_files("missing.log", "long.log")
    monkeypatch.setattr(logs, "FILE_BYTES", 11)
    episode, _ = play()
    assert kept_logs(episode) == {"standard error": NOISE, "long.log": "[earlier lines left out]\n999\n1000\n"}


def test_a_log_file_that_cannot_be_read_costs_no_score(play, log_files, monkeypatch):
    log_files("stuck.log")
    monkeypatch.setattr(logs, "READ_SECONDS", 0.1)
    episode, _ = play()
    assert (episode.reward, kept_logs(episode)) == (1, {"standard error": NOISE})


def test_a_cancelled_rollout_keeps_standard_error_and_waits_for_no_file(play, log_files, monkeypatch):
    async def cancel_after_the_answer(self, task, agents):
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline, agents["agent"].start(task) as rollout:
                await rollout.send(task.prompt)
                deadline.reschedule(0)
                await asyncio.Event().wait()
        return rollout.trace

    log_files("long.log")
    monkeypatch.setattr(Single, "run", cancel_after_the_answer)
    assert kept_logs(play()[0]) == {"standard error": NOISE}


def test_skills_go_where_the_config_says_that_the_agent_reads_them(play, guide):
    folder = "~/.agent/skills"
    where = f"Path('{folder}').expanduser() / 'tide-tables'"
    first = f"history.append(dict(role='system', content=({where} / 'SKILL.md').read_text().split('---')[1]))"
    script = [f"!tell(str([path.read_text() for path in ({where}).iterdir()]))", "Done."]
    settings = {f"harness__{key}": value for key, value in guide.settings.items()}
    episode, calls = play(script, first=first, harness__skills_folder=folder, **settings)
    assert episode.reward == 1
    guide.check(calls)


def test_skills_need_a_folder_outside_the_work_folder(play, skill):
    skills = [skill("tide-tables")]
    with pytest.raises(UsageError, match=r"skill tide-tables\. Set harness\.skills_folder"):
        play(harness__skills=skills)
    with pytest.raises(UsageError, match="must begin with / or ~/"):
        play(harness__skills=skills, harness__skills_folder=".agent/skills")
    episode, _ = play(harness__skills=skills, harness__skills_folder="~/../work/skills")
    assert "in the work folder" in complaint(episode)


def test_a_subclass_does_not_take_skills_by_inheritance(play, skill):
    lent = installed().lending("harness", "theirs", f"{AcpHarness.__module__}:AcpHarness")
    with lent, pytest.raises(UsageError, match="takes no skills"):
        play(harness__type="theirs", harness__skills=[skill("tide-tables")])
