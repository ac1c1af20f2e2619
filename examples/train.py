"""Train SmolLM2-135M with TRL on the CPU: python examples/train.py --seed 1

The task is to repeat a word and say nothing else. Training never shows the held-out words.
"""

import argparse
import statistics
import tempfile
from difflib import SequenceMatcher

import rollcage as rc

WORDS = """apple river stone cloud horse table green music paper light bread chair tiger ocean glass house money
night sugar train water winter garden window doctor forest island letter market mother orange pencil rabbit school
silver summer yellow bridge candle castle coffee dinner engine flower guitar hammer jacket kitchen ladder lemon mirror
needle office pepper queen rocket salad shadow spider street ticket tower valley wagon""".split()  # noqa: SIM905


class Echo(rc.Task):
    answer: str

    @rc.reward
    def likeness(self, trace: rc.Trace) -> float:
        return SequenceMatcher(None, trace.last_reply.strip().lower(), self.answer).ratio()

    @rc.metric
    def exact(self, trace: rc.Trace) -> bool:
        return trace.last_reply.strip().lower() == self.answer


@rc.taskset
def echo(held_out: bool = False):
    for word in WORDS[::2] if held_out else WORDS[1::2]:
        yield Echo(system_prompt="Be brief.", prompt=f"Repeat this word: {word}", answer=word)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from rollcage_trl import Rollouts

    def measure():
        episodes = rollouts.play(held_out["prompt"], trainer, temperature=0)
        reward = statistics.mean(episode.reward for episode in episodes)
        exact = statistics.mean(episode.metrics["exact"] for episode in episodes)
        print(f"step {trainer.state.global_step}: held-out reward {reward:.3f}, exact {exact:.3f}", flush=True)

    class Measure(TrainerCallback):
        def on_step_end(self, args, state, control, **_):  # noqa: ANN001, ANN003
            if state.global_step % 5 == 0 or state.global_step == options.steps:
                measure()

    with Rollouts({"taskset": {"id": __file__}}) as rollouts, tempfile.TemporaryDirectory() as scratch:
        held_out = rollouts.dataset(held_out=True)
        trainer = GRPOTrainer(
            model=options.model,
            train_dataset=rollouts.dataset(),
            rollout_func=rollouts,
            reward_funcs=rollouts.reward,
            callbacks=[Measure()],
            args=GRPOConfig(
                output_dir=scratch,
                seed=options.seed,
                max_steps=options.steps,
                per_device_train_batch_size=16,
                num_generations=8,
                max_completion_length=6,
                learning_rate=3e-5,
                activation_checkpointing=False,
                use_cpu=True,
                bf16=False,
                save_strategy="no",
                logging_steps=5,
                disable_tqdm=True,
                report_to="none",
            ),
        )
        measure()
        trainer.train()


if __name__ == "__main__":
    main()
