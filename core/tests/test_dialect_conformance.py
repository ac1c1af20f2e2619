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


class WithItsOwnUrlAndKey(Chat):
    """As a dialect for the first release could be: it overrides only `url` and `headers`."""

    def url(self, base):
        return f"{base}/deployments/acme{self.route}"

    def headers(self, key):
        return {"api-key": key} if key else {}


def test_a_dialect_that_only_a_provider_speaks_is_skipped_and_not_failed():
    suite = type("Suite", (DialectConformance,), {"dialect": WithItsOwnUrlAndKey()})()
    assert suite.dialect.request_url("http://host", "m", True) == "http://host/deployments/acme/chat/completions"
    with pytest.raises(pytest.skip.Exception, match="agents cannot speak"):
        suite.test_a_key_arrives()


def test_one_that_serves_other_paths_than_it_calls_fails():
    class Astray(WithItsOwnUrlAndKey):
        def served_paths(self):
            return ["/elsewhere"]

    suite = type("Suite", (DialectConformance,), {"dialect": Astray()})()
    with pytest.raises(AssertionError, match="none of its served paths"):
        suite.test_a_key_arrives()
