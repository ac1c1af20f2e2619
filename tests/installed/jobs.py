"""Usage: python jobs.py PLUGIN load|work [RUNTIME TABLE AS JSON]

Runs where only that plugin is installed, so it needs nothing but Rollcage. The examples lie beside it.
"""

import asyncio
import importlib
import json
import pkgutil
import platform
import socket
import subprocess
import sys
import threading
from functools import partial
from itertools import count
from pathlib import Path

from aiohttp import web

import rollcage as rc
from rollcage.plugins.catalog import PLUGINS
from rollcage.testing import ScriptedModel, calls

NEED_AN_EXTRA = (
    "rollcage_skyrl.generator",
    "rollcage_tinker.rollouts",
    "rollcage_verifiers.child.",
    "rollcage_verl.loop",
    "rollcage_train.tokens.family",
    "rollcage_benchmarks.gym.",
)
SORT = "sort -n numbers.txt > sorted.txt"
BUMP = [calls("bump", by=4), "Done."]
LETTERS = """
import rollcage as rc

class Letter(rc.Task):
    @rc.reward
    def code(self, trace):
        return ord(trace.last_reply[:1] or " ") % 10

@rc.taskset
def letters():
    yield Letter(prompt="Say something.")
"""
RUNTIME = {f"runtime.{key}": value for key, value in json.loads(sys.argv[3] if sys.argv[3:] else "{}").items()}
runs = count()


def load(plugin):
    package = importlib.import_module(f"rollcage_{plugin.replace('-', '_')}")
    assert Path(package.__file__).is_relative_to(sys.prefix)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.startswith(NEED_AN_EXTRA):
            importlib.import_module(module.name)
    for offer in PLUGINS[plugin].offers:
        rc.find(*offer.split(":"))


def solved(tasks, script, settings=None, **options):
    with ScriptedModel(script) as model:
        options |= {"base_url": model.url, "n": 1, "output": f"run-{next(runs)}", "set": RUNTIME | (settings or {})}
        run = rc.evaluate(tasks, "scripted", **options)
    assert [episode.error or episode.reward for episode in run] == [1], list(run)
    return run


def rollcage(*words):
    command = [Path(sys.executable).with_name("rollcage"), *words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def saved(name, text):
    (path := Path(name).absolute()).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def sort(harness="bash", tool="bash", key="command"):
    solved("shell.py", [calls(tool, **{key: SORT}), "Done."], harness=harness)


def mini_swe_agent():
    script = [calls("bash", command=command) for command in (SORT, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")]
    solved("shell.py", script, harness="mini-swe-agent")


def acp():
    agent = [sys.executable, str(Path("small_agent.py").absolute()), ""]
    solved("hexadecimal.py", "0", {"harness.command": agent}, harness="acp", runtime="subprocess")


def audit():
    verdicts = json.loads(rollcage("check", "counter.py", "-n", "1", "--json"))["verdicts"]
    assert [verdict["verdict"] for verdict in verdicts] == ["sound"]


def replay():
    with ScriptedModel("Four.") as model:
        rollcage("eval", "counter.py", "-n", "1", "-m", "scripted", "--base-url", model.url, "-o", "recorded")
    assert json.loads(rollcage("replay", "recorded", "--check", "--json"))["replayed"] == 1


def sweep():
    with ScriptedModel("Four.") as model:
        words = ["counter.py", "-n", "1", "-m", "a", "-m", "b", "--base-url", model.url, "-o", "swept", "--json"]
        assert [row["scored"] for row in json.loads(rollcage("sweep", *words))["runs"]] == [1, 1]


def benchmarks():
    path = saved("maths.jsonl", {"question": "What is 6 times 7?", "answer": "#### 42"})
    solved("gsm8k", "It is 42.", {"taskset.path": str(path)})


def browser():
    def shopper(call):
        def ref(label):
            return call.messages[-1].text.partition(label)[2].partition("[ref=")[2].partition("]")[0]

        click = partial(calls, "click")
        typed = calls("type", ref=ref("textbox"), text="2")
        return [calls("read"), click(ref=ref('link "kettle"')), typed, click(ref=ref("button")), "Done."][call.turn]

    solved("shop.py", shopper)


def compose():
    solved(
        "counter.py", BUMP, {"runtime.compose": str(Path("compose.yaml").absolute()), "tools.counter.service": "tools"}
    )


def envs():
    replies = iter(["wrong", "0", "wrong", "wrong"])
    solved("hexadecimal.py", lambda call: next(replies), {"env.type": "best-of-n"})


def harbor():
    saved("task/task.toml", f'[environment]\ndocker_image = "{RUNTIME["runtime.image"]}"\nnetwork_mode = "no-network"')
    saved("task/instruction.md", "Make a file named done.")
    saved("task/tests/test.sh", "#!/bin/sh\nls done | wc -l > /logs/verifier/reward.txt\n")
    solved("task", [calls("bash", command="touch done"), "Done."], harness="bash")


def inspect():
    imports = "from inspect_ai import Task, dataset, scorer, task"
    built = "Task([dataset.Sample('Say yes.', target='yes')], scorer=scorer.includes())"
    saved("on_inspect.py", f"{imports}\n@task\ndef agree():\n    return {built}\n")
    solved("inspect:on_inspect.py", "yes")


def verifiers():
    """Nothing can be downloaded here, so this goes as far as the child's first program."""
    taskset = f"verifiers:{saved('on_verifiers.py', 'def load_environment(): ...')}"
    command = [Path(sys.executable).with_name("rollcage"), "eval", taskset, "-m", "openai/gpt-5"]
    refused = subprocess.run([*command, f"--set=taskset.python={sys.executable}"], capture_output=True, text=True)
    assert "has no verifiers. Run: uv pip install" in refused.stderr, refused.stderr


def hud():
    servers = {"counter": {"command": sys.executable, "args": ["-IS", str(Path("mcp_counter.py").absolute())]}}
    task = {"prompt": "Count.", "mcp_config": servers, "evaluate_tool": {"evaluate": {"target": 1}}}
    solved(saved("tasks.jsonl", task), [calls("act"), "Done."], {"taskset.trust": True})


def swebench():
    from rollcage.hosting import tasks_of

    row = {"instance_id": "a__b-1", "repo": "a/b", "base_commit": "0" * 40, "problem_statement": "Fix it."}
    row |= {"patch": "-", "test_patch": "", "FAIL_TO_PASS": ["test"], "PASS_TO_PASS": [], "image": "a/b"}
    row |= {"log_parser": "parse_log_pytest", "eval_script": ": '>>>>> Start Test Output'\n: '>>>>> End Test Output'"}
    [item] = tasks_of({"taskset": {"id": f"swebench:{saved('rows.jsonl', row)}"}})
    assert "Test Exit Code" in item.task.eval_script  # which the real package has added


def serving(*routes):
    """Starts a stand-in for a peer's server, and returns its address."""
    app, listener = web.Application(), socket.create_server(("127.0.0.1", 0))
    app.add_routes(routes)
    options = {"sock": listener, "handle_signals": False, "print": None}
    threading.Thread(target=web.run_app, args=[app], kwargs=options, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def nemo_gym():
    async def answer(request):
        return web.json_response({"reward": 1})

    rows = saved("rows.jsonl", {"responses_create_params": {"input": "Hi."}})
    solved(f"nemo-gym:{serving(web.post('/{route}', answer))}", "Hi.", {"taskset.data": str(rows)})


def openenv():
    async def schema(request):
        return web.json_response({"action": {"properties": {"by": {}}}})

    async def session(request):
        await (connection := web.WebSocketResponse()).prepare(request)
        async for message in connection:
            done = message.json()["type"] == "step"
            await connection.send_json({"data": {"observation": {}, "reward": 1, "done": done}})
        return connection

    solved(f"openenv:{serving(web.get('/schema', schema), web.get('/ws', session))}", calls("step", by=1))


def judges():
    solved(saved("half.csv", "prompt,answer\nHalve 1.,0.5\n"), r"$\boxed{\frac{1}{2}}$", reward="math")


def kits():
    kit = rc.find("kit", "python")
    packed = asyncio.run(kit(kit.Config()).pack(platform.machine()))
    mounts = [word for target, source in packed.mounts.items() for word in ("--ro-bind", source, target)]
    bare = ["bwrap", "--unshare-all", "--proc", "/proc", "--dev", "/dev", *mounts]  # a root that holds only the kit
    assert subprocess.check_output([*bare, *packed.argv, "-c", "print(6 * 7)"]) == b"42\n"


def local_model():
    quiz = saved("quiz.csv", "prompt,answer\nWhat is the capital of France?,Paris\n")
    settings = {"sampling.max_tokens": 20, "sampling.temperature": 0}
    [episode] = rc.evaluate(quiz, "local", reward="contains", output="run", set=settings)
    assert (episode.error, episode.reward) == (None, 1), episode


def gemini():
    solved("counter.py", BUMP, {"model.dialect": "gemini"})


def mcp():
    solved("counter.py", BUMP, {"tools.counter.placement": "colocated"}, runtime="subprocess")


def otel():
    from http.server import BaseHTTPRequestHandler, HTTPServer
    from threading import Thread

    bodies = []

    class Handler(BaseHTTPRequestHandler):
        """A receiver that keeps each request's body."""

        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    receiver = HTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=receiver.serve_forever, daemon=True).start()
    solved("counter.py", BUMP, {"observers.otel.endpoint": f"http://127.0.0.1:{receiver.server_port}"})
    assert b"execute_tool bump" in b"".join(bodies)


def ray():
    solved("counter.py", BUMP, {"executor.type": "ray", "executor.address": "local", "executor.workers": 1})


def serve():
    solved("counter.py", BUMP, workers=2)
    command = [Path(sys.executable).with_name("rollcage"), "serve", "counter.py", "--port", "0", "--json"]
    with (
        ScriptedModel(BUMP) as model,
        subprocess.Popen([*command, "-m", "scripted", "--base-url", model.url], stdout=subprocess.PIPE) as server,
    ):
        try:
            run = rc.evaluate("counter.py", server=json.loads(server.stdout.readline())["url"], n=1, output="served")
        finally:
            server.terminate()
    assert run.summary.mean_reward == 1


def train():
    rollcage("export", solved("counter.py", BUMP).path, "--format", "sft", "-o", "sft.jsonl")
    assert json.loads(Path("sft.jsonl").read_text())["messages"][-1]["content"] == "Done."


def trl():
    """One step of training, on a tiny random model that is paid for the first letter of its reply."""
    import tokenizers
    import transformers
    from trl import GRPOConfig, GRPOTrainer

    from rollcage_trl import Rollouts

    transformers.set_seed(0)
    letters = tokenizers.ByteLevelBPETokenizer()
    letters.train_from_iterator([], special_tokens=["</s>"])
    template = "{% for message in messages %}{{ message.content }}</s>{% endfor %}"
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(letters.to_str()), eos_token="</s>", chat_template=template
    )
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=257, n_embd=24, n_layer=1, eos_token_id=0))
    before = model.lm_head.weight.clone()
    with Rollouts({"taskset": {"id": str(saved("letters.py", LETTERS))}}) as rollouts:
        GRPOTrainer(
            model,
            rollouts.reward,
            GRPOConfig("out", max_steps=1, max_completion_length=4, use_cpu=True, bf16=False, report_to="none"),
            rollouts.dataset(),
            processing_class=tokenizer,
            rollout_func=rollouts,
        ).train()
    assert (rollouts.counts["episodes"], rollouts.counts["errors"]) == (8, 0)
    assert not model.lm_head.weight.equal(before)


def viewer():
    rollcage("export", solved("counter.py", BUMP).path, "--format", "html", "-o", "run.html")
    assert "Bring the counter" in Path("run.html").read_text()


def images():
    from rollcage_images import Dockerfile, ImageSettings

    Path("Dockerfile").write_text("FROM scratch\nWORKDIR /app\n")
    assert Dockerfile(Path("Dockerfile")).settings(ImageSettings()).workdir == "/app"


def verl():
    import rollcage_verl

    _writes_a_dataset(rollcage_verl)


def skyrl():
    import rollcage_skyrl

    _writes_a_dataset(rollcage_skyrl)


def _writes_a_dataset(plugin):
    Path("quiz.csv").write_text("question,answer\nOne and one?,2\n")
    plugin.write_dataset({"taskset": {"id": "quiz.csv"}}, "tasks.jsonl")
    assert "One and one?" in Path("tasks.jsonl").read_text()


def tinker():
    """All of it needs the cookbook, and with that torch."""
    import rollcage_tinker
    from rollcage.errors import UsageError

    try:
        rollcage_tinker.Rollouts()
    except UsageError as error:
        complaint = str(error)
    assert "pip install tinker-cookbook" in complaint


JOBS = {
    **{job.__name__: job for job in (gemini, skyrl, tinker, verl)},
    **{job.__name__: job for job in (acp, audit, benchmarks, browser, compose, envs, harbor, hud, judges, kits)},
    **{job.__name__: job for job in (images, inspect, mcp, otel, ray, replay, serve, sweep, train, trl, viewer)},
    **dict.fromkeys(("apptainer", "bubblewrap", "docker", "podman", "e2b", "modal", "prime"), sort),
    "kubernetes": sort,
    "swebench": swebench,
    "local-model": local_model,
    "nemo-gym": nemo_gym,
    "openenv": openenv,
    "verifiers": verifiers,
    "claude-code": partial(sort, "claude-code", "Bash"),
    "codex": partial(sort, "codex", "exec_command", "cmd"),
    "gemini-cli": partial(sort, "gemini-cli", "run_shell_command"),
    "mini-swe-agent": mini_swe_agent,
    "openclaw": partial(sort, "openclaw", "exec"),
    "opencode": partial(sort, "opencode", "shell"),
    "pi": partial(sort, "pi"),
}

if __name__ == "__main__":
    load(sys.argv[1]) if sys.argv[2] == "load" else JOBS[sys.argv[1]]()
