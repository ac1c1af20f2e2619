"""A task in a sandbox. Run it with `--harness bash`."""

import random

import rollcage as rc


class Sort(rc.Task):
    numbers: list[int]

    async def setup(self, sandbox: rc.Sandbox) -> None:
        await sandbox.write("numbers.txt", "".join(f"{number}\n" for number in self.numbers))

    @rc.reward
    async def in_order(self, sandbox: rc.Sandbox) -> bool:
        result = await sandbox.exec(["cat", "sorted.txt"], timeout=10)
        return result.stdout.split() == [str(number) for number in sorted(self.numbers)]

    @rc.solution
    async def solve(self, sandbox: rc.Sandbox) -> None:
        await sandbox.exec("sort -n numbers.txt > sorted.txt", timeout=10)


@rc.taskset
def sorting(n: int = 10, seed: int = 0):
    rng = random.Random(seed)
    for _ in range(n):
        yield Sort(
            prompt="Write the numbers of numbers.txt to sorted.txt, smallest first.",
            numbers=rng.sample(range(1000), 50),
        )
