"""A game of several turns: rollcage eval examples/guess.py -m local"""

import random
import re

import rollcage as rc


class Guess(rc.Task):
    secret: int
    _guesses: list[int] = []

    def respond(self, reply: str) -> str | None:
        number = re.search(r"\d{1,3}", reply)
        self._guesses.append(guess := int(number[0]) if number else 0)
        if guess == self.secret or len(self._guesses) == 4:
            return None
        return f"{'Higher' if guess < self.secret else 'Lower'} than {guess}. Guess again, with one number."

    @rc.reward
    def found(self) -> bool:
        return self.secret in self._guesses


@rc.taskset(env="scripted-user")
def guess(n: int = 10, seed: int = 0):
    draw = random.Random(seed)
    for i in range(n):
        yield Guess(id=str(i), prompt="Guess my number, from 1 to 20. Say one number.", secret=draw.randint(1, 20))
