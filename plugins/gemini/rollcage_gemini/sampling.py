"""The sampling settings, which Gemini keeps in `generationConfig`."""

from rollcage.records import Json, Sampling
from rollcage_gemini.fields import is_before_gemini_3, others, spelled

_NAMES = {
    "temperature": "temperature",
    "top_p": "topP",
    "max_tokens": "maxOutputTokens",
    "stop": "stopSequences",
    "seed": "seed",
}
_FIELDS = (*_NAMES.values(), "thinkingConfig", "candidateCount")
_THINKING = ("thinkingLevel", "thinkingBudget", "includeThoughts")
# As Google's OpenAI-compatible route has them.
_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24_576}
_LEVELS = ("minimal", "low", "medium", "high")
_NEAREST = {"xhigh": "high", "max": "high"}


def read_sampling(config: Json, notes: list[str]) -> Sampling:
    config = spelled(config, _FIELDS)
    if config.get("candidateCount", 1) != 1:
        raise ValueError("candidateCount must be 1, since each sample is a turn of its own")
    settings = {setting: config[name] for setting, name in _NAMES.items() if name in config}
    lost = others(config, _FIELDS)
    thinking = spelled(config.get("thinkingConfig", {}), _THINKING)
    level = str(thinking.get("thinkingLevel")).lower()
    if level in _LEVELS:
        settings["reasoning_effort"] = level
    elif "thinkingBudget" in thinking:
        lost["thinkingBudget"] = thinking["thinkingBudget"]
    notes += [f"the request's {name} was not carried over" for name in lost]
    return Sampling(**settings)


def write_sampling(config: Json, sampling: Sampling, model: str) -> Json:
    """`config` with these settings over it."""
    config = spelled(config, _FIELDS)
    settings = sampling.model_dump(include=set(_NAMES), exclude_none=True)
    config |= {_NAMES[setting]: value for setting, value in settings.items()}
    if sampling.reasoning_effort:
        config["thinkingConfig"] = _write_thinking(config.get("thinkingConfig"), sampling.reasoning_effort, model)
    return config


def _write_thinking(asked: Json | None, effort: str, model: str) -> Json:
    """A level and a budget together are refused, so each replaces the other."""
    thinking = {"includeThoughts": True} if asked is None else spelled(asked, _THINKING)
    rest = others(thinking, ("thinkingLevel", "thinkingBudget"))
    effort = _NEAREST.get(effort, effort)
    if effort == "none" or (is_before_gemini_3(model) and effort in _BUDGETS):
        return rest | {"thinkingBudget": _BUDGETS[effort]}
    return rest | {"thinkingLevel": effort.upper()}
