"""A task with a reward, and a taskset with a parameter."""

import rollcage as rc


class Hex(rc.Task):
    answer: str

    @rc.reward
    def exact(self, trace: rc.Trace) -> bool:
        return trace.last_reply.strip() == self.answer

    @rc.solution
    def solve(self) -> str:
        return self.answer


@rc.taskset
def hexadecimal(n: int = 100):
    for i in range(n):
        yield Hex(prompt=f"Write {i} in hexadecimal, digits only.", answer=f"{i:x}")
