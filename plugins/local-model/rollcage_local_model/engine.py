"""Decoding with CTranslate2, in batches."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ctranslate2

from rollcage.errors import describe
from rollcage_local_model.chat import Chat

# The engine reads a batch's prompts at once only as far as the shortest goes, and the rest a token at a time.
MAX_SPREAD = 128
# Attention's memory grows with the square of a prompt's length, so long prompts go in small batches.
MAX_BATCH_TOKENS = 8192

_SECONDS_TO_GATHER = 0.05
_COLDEST = 1e-5  # below this, dividing by the temperature can overflow, and sampling is greedy anyway
_SEED_NOTE = (
    "The local model has one random stream for the whole run, set by the first seed. "
    "Replies repeat only when the same requests arrive in the same order, as with -c 1."
)


@dataclass(eq=False)
class Job:
    id: int
    prompt: list[int]
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    stop: Sequence[str] = ()
    may_call: bool = False
    notes: list[str] = field(default_factory=list)
    completion: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


def next_batch(waiting: Sequence[Job], size: int) -> list[Job]:
    """The job that has waited longest, and those that can be decoded with it."""
    first, *others = waiting
    batch = [first]
    for job in others:
        lengths = [len(member.prompt) for member in (*batch, job)]
        if (
            len(batch) < size
            and (job.temperature, job.top_p) == (first.temperature, first.top_p)
            and max(lengths) - min(lengths) <= MAX_SPREAD
            and max(lengths) * len(lengths) <= MAX_BATCH_TOKENS
        ):
            batch.append(job)
    return batch


class Engine:
    """One thread calls `serve`, and another `submit` and `cancel`. Each result goes to `send` as soon as it is done."""

    def __init__(
        self, folder: Path, send: Callable[[dict[str, Any]], None], precision: str, batch_size: int, threads: int | None
    ) -> None:
        self._chat = Chat.load(folder)
        self._generator = ctranslate2.Generator(str(folder), compute_type=precision, intra_threads=threads or 0)
        self._send = send
        self._batch_size = batch_size
        self._jobs: dict[int, Job] = {}
        self._arrived = threading.Event()

    def submit(
        self,
        number: int,
        messages: list[dict[str, Any]],
        tools: list[dict[str, Any]],
        temperature: float,
        top_p: float,
        max_tokens: int,
        stop: list[str],
        seed: int | None,
    ) -> None:
        prompt = self._chat.encode(messages, tools)
        job = Job(number, prompt, min(max_tokens, self._chat.context - len(prompt)), stop=stop)
        if temperature >= _COLDEST:
            job.temperature, job.top_p, job.seed = temperature, top_p, seed
        if job.seed is not None:
            job.notes.append(_SEED_NOTE)
        job.may_call = bool(tools) and self._chat.tags_calls
        if tools and not job.may_call:
            job.notes.append("This model's tool calls are not written as <tool_call> blocks, so they stay as text.")
        self._jobs[number] = job
        self._arrived.set()

    def cancel(self, number: int) -> None:
        self._jobs.pop(number, None)

    def serve(self) -> None:
        while self._arrived.wait():
            # A batch takes no latecomers, so wait for a burst of requests to end.
            while self._arrived.is_set() and len(self._jobs) < self._batch_size:
                self._arrived.clear()
                time.sleep(_SECONDS_TO_GATHER)
            self._arrived.clear()
            if waiting := list(self._jobs.copy().values()):
                self._decode(next_batch(waiting, self._batch_size))
            if self._jobs:
                self._arrived.set()

    def _decode(self, batch: list[Job]) -> None:
        first = batch[0]
        if first.seed is not None:
            ctranslate2.set_random_seed(first.seed % (2**32 - 1))  # the largest value means "no seed"
        try:
            self._generator.generate_batch(
                [[str(token) for token in job.prompt] for job in batch],
                include_prompt_in_result=False,
                max_length=max(job.max_tokens for job in batch),
                end_token=self._chat.end_ids,
                sampling_topk=0 if first.temperature else 1,
                sampling_topp=first.top_p,
                sampling_temperature=first.temperature or 1.0,
                return_scores=True,
                callback=lambda step: self._advance(batch[step.batch_id], step.token_id, step.log_prob),
            )
        except Exception as error:
            for job in batch:
                self._finish(job, {"error": f"the engine failed: {describe(error)}", "fault": "server"})

    def _advance(self, job: Job, token: int, logprob: float) -> bool:
        """Record one token, and say whether the job is over."""
        if job.id not in self._jobs:
            return True
        job.completion.append(token)
        job.logprobs.append(logprob)
        ended = token in self._chat.end_ids
        full = len(job.completion) >= job.max_tokens
        if not (ended or full or job.stop):
            return False
        text = self._chat.decode(job.completion[:-1] if ended else job.completion)
        cut = min((text.index(stop) for stop in job.stop if stop in text), default=None)
        stopped = ended or cut is not None
        if not (stopped or full):
            return False
        tokens = {"prompt_ids": job.prompt, "completion_ids": job.completion, "logprobs": job.logprobs}
        finish = "stop" if stopped else "length"
        self._finish(
            job, {"text": text[:cut], "finish": finish, "tokens": tokens, "may_call": job.may_call, "notes": job.notes}
        )
        return True

    def _finish(self, job: Job, result: dict[str, Any]) -> None:
        if self._jobs.pop(job.id, None):
            self._send({"id": job.id, **result})
