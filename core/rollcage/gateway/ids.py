"""Token ids on a trace. A provider is offered those that a prompt should extend, and each id is stored once."""

from rollcage.records import Request, Tokens, Trace


class Ids:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._turn_at: dict[int, int] = {}

    def offer(self, request: Request, node: int | None) -> int | None:
        """Set `request.earlier`, and return the turn that it comes from. `node` is the request's last."""
        trace, count = self._trace, len(request.messages)
        while self._turn_at and node is not None:
            if (turn := self._turn_at.get(node)) is not None:
                tokens = trace.tokens(turn)
                if not tokens or tokens.flaw or [trace.tools[at] for at in trace.turns[turn].tools] != [*request.tools]:
                    return None
                request.earlier = count, tokens
                return turn
            node, count = trace.nodes[node].parent, count - 1
        return None

    def keep(self, request: Request, tokens: Tokens | None, node: int, parent: int | None) -> Tokens | None:
        """The form in which the next turn's tokens are stored."""
        if not tokens:
            return None
        self._turn_at[node] = len(self._trace.turns)
        if request.earlier:
            before = request.earlier[1].prompt_ids + request.earlier[1].completion_ids
            if tokens.prompt_ids[: len(before)] == before:
                return tokens.model_copy(update={"prompt_ids": tokens.prompt_ids[len(before) :], "extends": parent})
        return tokens
