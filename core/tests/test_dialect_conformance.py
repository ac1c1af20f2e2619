import pytest

from rollcage.builtins.dialects.anthropic import Anthropic
from rollcage.builtins.dialects.chat import Chat
from rollcage.builtins.dialects.responses import Responses
from rollcage.testing.dialects import DialectConformance


class TestChat(DialectConformance):
    dialect = Chat()


class TestResponses(DialectConformance):
    dialect = Responses()


class TestAnthropic(DialectConformance):
    dialect = Anthropic()


def test_a_dialect_that_takes_half_a_stream_for_a_reply_fails():
    class Credulous(Chat):
        def assembler(self):
            assembler = super().assembler()
            add = assembler.add
            assembler.add = lambda event: (add(event), add({"choices": [{"finish_reason": "stop"}]}))
            return assembler

    suite = DialectConformance()
    suite.dialect = Credulous()
    with pytest.raises(AssertionError):
        suite.test_half_a_stream_is_no_reply()
