import importlib.util
import itertools
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from rollcage.errors import RewardError, UsageError
from rollcage_benchmarks.gym import client, taskset
from rollcage_benchmarks.gym.taskset import Puzzle, reasoning_gym

needs_package = pytest.mark.skipif(
    not importlib.util.find_spec("reasoning_gym"), reason="reasoning-gym is not installed"
)


def first(generator, **settings):
    return next(reasoning_gym(generator, **settings))


def score(task, reply):
    return task.correct(SimpleNamespace(last_reply=reply))


@pytest.fixture(scope="module")
def one_of_each():
    """A task from every generator, as it comes back from a run folder."""
    with pytest.raises(UsageError, match="Name a generator") as raised:
        first("")
    names = str(raised.value).partition("Choose from: ")[2].rstrip(".").split(", ")
    assert len(names) == 105
    return [Puzzle.model_validate_json(first(name).model_dump_json()) for name in names]


def test_without_the_package_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "reasoning_gym", None)
    with pytest.raises(UsageError, match="rollcage plugins install reasoning-gym"):
        reasoning_gym("leg_counting")


@needs_package
def test_every_reference_scores_1_and_no_junk_does(one_of_each, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    wrong = []
    for task in one_of_each:
        junk = ["", "banana", "nan", task.prompt.removesuffix(taskset.INSTRUCTION), touch]
        expected = dict.fromkeys(junk, 0)
        if task.answer is not None:
            expected[f"<answer>no</answer> On reflection:\n<answer>\n{task.answer}\n</answer>"] = 1
        wrong += [(task.id, reply) for reply, value in expected.items() if score(task, reply).value != value]
    assert wrong == []
    assert not (tmp_path / "ran").exists()
    open_ended = [task.generator for task in one_of_each if task.answer is None]
    assert open_ended == ["boxnet", "graph_color", "propositional_logic", "rubiks_cube", "rush_hour"]


@needs_package
def test_tasks_are_the_packages_own_at_any_size():
    code = (
        "import json, reasoning_gym as g;"
        "print(json.dumps(list(g.create_dataset('leg_counting', seed=7, size=502, max_animals=4))))"
    )
    entries = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    settings = {"seed": 7, "options": {"max_animals": 4}}
    tasks = list(itertools.islice(reasoning_gym("leg_counting", **settings), 502))
    assert [(task.prompt, task.answer) for task in tasks] == [
        (f"{entry['question'].rstrip()}\n\n{taskset.INSTRUCTION}", entry["answer"]) for entry in entries
    ]
    assert list(reasoning_gym("leg_counting", size=3, **settings)) == tasks[:3]
    assert len({task.id for task in [*tasks, first("leg_counting", seed=7)]}) == 503
    assert score(tasks[-1], f" {tasks[-1].answer}\n").value == 1


@needs_package
def test_a_ruinous_answer_scores_0_and_the_next_process_makes_the_same_tasks(monkeypatch):
    fickle = ["isomorphic_strings", "list_functions", "polynomial_multiplication", "ransom_note", "word_ladder"]
    before = [list(reasoning_gym(name, size=3)) for name in fickle]
    worker = client._worker
    monkeypatch.setattr(taskset, "SECONDS_TO_SCORE", 0.3)
    result = score(first("countdown"), "9**9**9**9")
    assert (result.value, result.reason) == (0, "the answer took more than 0.3 CPU-seconds to check")
    assert [list(reasoning_gym(name, size=3)) for name in fickle] == before
    assert client._worker is not worker


@needs_package
@pytest.mark.parametrize(
    ("generator", "answer"),
    [
        ("coin_flip", "0"),
        ("complex_arithmetic", "nan"),
        ("game_of_life_halting", "maybe"),
        ("propositional_logic", "(Q → Q) → ¬R"),
        ("puzzle24", "6+6+6+6"),
        ("prime_factorization", "two"),
        ("n_queens", "exit()"),
    ],
)
def test_what_fools_or_breaks_the_packages_scorer_gets_nothing(generator, answer):
    assert score(first(generator, partial_credit=True), answer).value == 0


@needs_package
@pytest.mark.parametrize("answer", ["E.n()", "E. n()", "exit()", "sin('x')", "x_", "Integral(x, x)"])
def test_only_a_plain_formula_reaches_sympy(answer):
    assert score(first("simple_integration"), answer).reason == "the answer is not a plain formula"


@needs_package
def test_a_right_answer_need_not_be_the_reference():
    assert score(first("propositional_logic"), "Q ∧ R").value == 1
    task = first("simple_integration")
    assert score(task, task.answer.replace("C", "0.5*exp(2)")).value == 1


@needs_package
def test_partial_credit_is_given_only_on_request():
    task = first("leg_counting")
    padded = task.answer + "?" * len(task.answer)
    assert (score(task, padded).value, score(task, padded).reason) == (0, "the package's scorer gives 0.5")
    assert score(first("leg_counting", partial_credit=True), padded).value == 0.5


@needs_package
def test_a_task_that_is_no_longer_the_generators_is_an_error_not_a_zero():
    task = first("leg_counting")
    with pytest.raises(RewardError, match="another puzzle"):
        score(task.model_copy(update={"index": 1}), task.answer)


@needs_package
@pytest.mark.parametrize(
    ("generator", "settings", "complaint"),
    [
        ("leg-countin", {}, "Did you mean leg_counting"),
        ("leg_counting", {"options": {"max_animal": 3}}, "Did you mean max_animals"),
        ("leg_counting", {"options": {"max_animals": "many"}}, "max_animals cannot be 'many'"),
        ("leg_counting", {"options": {"min_animals": 0}}, "min_animals must be positive"),
        ("leg_counting", {"options": {"size": 3}}, r"Set taskset\.size"),
        ("leg_counting", {"size": 0}, "at least 1"),
        ("leg_counting", {"seed": -1}, "between 0 and"),
    ],
)
def test_wrong_settings_are_refused(generator, settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        first(generator, **settings)
