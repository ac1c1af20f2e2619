import hashlib

import pytest

from rollcage.errors import UsageError
from rollcage_benchmarks import fetch as module
from rollcage_benchmarks.fetch import fetch

DATA = b"published\n"
SHA256 = hashlib.sha256(DATA).hexdigest()


def test_a_file_is_fetched_once_and_again_if_damaged(host, cache):
    host.body = DATA
    assert fetch(host.url, "a/b", SHA256) == fetch(host.url, "a/b", SHA256) == cache / "a/b"
    assert len(host.paths) == 1
    (cache / "a/b").write_bytes(DATA[:3])
    assert fetch(host.url, "a/b", SHA256).read_bytes() == DATA
    assert list((cache / "a").iterdir()) == [cache / "a/b"]


@pytest.mark.parametrize(
    ("server", "limits", "complaint"),
    [
        ({"status": 404}, {}, "404 Not Found"),
        ({"body": b"other"}, {}, "SHA-256"),
        ({"body": b""}, {}, "empty"),
        ({"headers": {"Content-Length": 999}}, {}, "RemoteProtocolError"),
        ({"headers": {"Content-Type": "text/html"}}, {}, "web page"),
        ({"status": None}, {"SECONDS_OF_SILENCE": 0.1}, "Timeout"),
        ({}, {"SECONDS": -1}, "took more than"),
        ({}, {"MAX_BYTES": 5}, "larger than 5 bytes"),
    ],
)
def test_a_failure_names_its_cause_and_the_way_out(host, cache, monkeypatch, server, limits, complaint):
    vars(host).update({"body": DATA, **server})
    for name, value in limits.items():
        monkeypatch.setattr(module, name, value)
    with pytest.raises(UsageError, match=rf"{complaint}.*--set taskset\.path=FILE"):
        fetch(host.url, "file", SHA256)
    assert not cache.exists()
