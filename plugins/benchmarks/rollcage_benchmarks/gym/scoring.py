"""The package's scorers, kept from running an answer as code and from giving full marks to a wrong one."""

import ast
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy  # type: ignore[import-untyped]
from reasoning_gym.logic.propositional_logic import Expression
from reasoning_gym.utils import extract_answer

from rollcage.errors import describe

# These scorers pass the answer to eval(), in case it is a Python list.
_EVALUATED = {"binary_matrix", "n_queens", "spiral_matrix", "string_insertion"}
# These pass it to sympy's parser, which ends in eval().
_PARSED = {"countdown", "intermediate_integration", "polynomial_multiplication", "puzzle24", "simple_integration"}

# Numbers, operators, one-letter variables and elementary functions: no strings, attributes or other names.
_FORMULA = re.compile(
    r"(?:[\s\d+\-*/^()]|\.(?!\s*[a-zA-Z])"
    r"|(?:a?(?:sin|cos|tan|cot|sec|csc)h?|exp|log|ln|sqrt|cbrt|[aA]bs|pi|[a-zA-Z])(?![a-zA-Z]))++",
    re.ASCII,
)


def score(generator: str, dataset: Any, entry: dict[str, Any], reply: str) -> tuple[float, str | None]:
    """The score of the reply's last `<answer>`, or of all of it if it has none, and a reason if that is not 1."""
    tagged = extract_answer(reply)
    answer = reply.strip() if tagged is None else tagged
    if not reply.strip():
        return 0.0, "there is no answer"
    if generator in _EVALUATED and not _is_harmless(answer):
        return 0.0, "the answer is code"
    if generator in _PARSED and not _FORMULA.fullmatch(answer):
        return 0.0, "the answer is not a plain formula"
    try:
        value = float(dataset.score_answer(answer, entry))
        if value >= 1 and generator in _SECOND_CHECKS and not _SECOND_CHECKS[generator](answer, entry):
            return 0.0, "the package's scorer accepts this answer, but it is wrong"
    except Exception as error:  # some scorers raise on an answer in the wrong form
        return 0.0, f"the package's scorer could not read the answer: {describe(error)[:200]}"
    return value, None if value >= 1 else f"the package's scorer gives {value:.3g}"


def _is_harmless(answer: str) -> bool:
    """Whether eval() would refuse it, or find only names and literals."""
    try:
        tree = ast.parse(answer, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True
    inert = (ast.Expression, ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Load)
    return all(isinstance(node, inert) for node in ast.walk(tree))


def _says_the_same(answer: str, entry: dict[str, Any]) -> bool:
    return answer.lower() == str(entry["answer"]).lower()


def _makes_24(answer: str, entry: dict[str, Any]) -> bool:
    used = sorted(int(number) for number in re.findall(r"\d+", answer))
    return used == sorted(entry["metadata"]["numbers"]) and sympy.parse_expr(answer) == 24


def _is_close(answer: str, entry: dict[str, Any]) -> bool:
    return abs(Fraction(answer.replace(",", "")) - Fraction(entry["answer"])) <= 1e-4


def _is_no_premise(answer: str, entry: dict[str, Any]) -> bool:
    premises = {str(Expression.from_string(premise)) for premise in entry["metadata"]["premises"]}
    return str(Expression.from_string(answer)) not in premises


# Each comment says what the package's scorer does.
_SECOND_CHECKS: dict[str, Callable[[str, dict[str, Any]], bool]] = {
    "coin_flip": _is_close,  # takes any prefix of the probability, such as 0
    "complex_arithmetic": lambda answer, _: "nan" not in answer.lower(),  # min(1.0, nan) is 1.0
    "game_of_life_halting": _says_the_same,  # compares bool("True") with bool("False")
    "propositional_logic": _is_no_premise,  # takes a premise as a conclusion
    "puzzle24": _makes_24,  # takes any four numbers, and rounds down
}
