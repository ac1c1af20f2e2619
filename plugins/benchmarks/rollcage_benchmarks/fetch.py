"""Fetches a benchmark's file once, into the user's cache."""

import hashlib
import tempfile
import time
from pathlib import Path

import platformdirs

from rollcage.errors import UsageError, describe

MAX_BYTES = 64 * 2**20
SECONDS = 120.0
SECONDS_OF_SILENCE = 20.0


def fetch(url: str, name: str, sha256: str | None = None) -> Path:
    """The file at `url`, cached as `name`. With `sha256`, only those very bytes are ever returned."""
    path = platformdirs.user_cache_path("rollcage") / "benchmarks" / name
    try:
        if path.is_file() and _matches(path.read_bytes(), sha256):
            return path
        data = _download(url)
        if not _matches(data, sha256):
            raise ValueError("its SHA-256 is not that of the published file")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            partial = Path(staging, path.name)
            partial.write_bytes(data)
            partial.replace(path)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Could not fetch {url}: {str(error).rstrip('.')}. Get a copy, and pass --set taskset.path=FILE"
        ) from error
    return path


def _matches(data: bytes, sha256: str | None) -> bool:
    return hashlib.sha256(data).hexdigest() == sha256 if sha256 else bool(data)


def _download(url: str) -> bytes:
    import httpx

    deadline = time.monotonic() + SECONDS
    data = bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=SECONDS_OF_SILENCE) as response:
            if response.status_code != 200:
                raise ValueError(f"the server answered {response.status_code} {response.reason_phrase}")
            if response.headers.get("content-type", "").startswith("text/html"):
                raise ValueError("the server sent a web page, perhaps to sign in to this network")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_BYTES:
                    raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"it took more than {SECONDS:g} seconds")
    except (httpx.HTTPError, ImportError) as error:  # a SOCKS proxy needs a package that may be missing
        raise ConnectionError(describe(error)) from error
    if not data:
        raise ValueError("it is empty")
    return bytes(data)
