"""The page, as one document. Its policy lets only its own script and style run, and fetches nothing from elsewhere."""

import base64
import hashlib
from importlib import resources

_SCRIPTS = ("dom.js", "source.js", "transcript.js", "run.js", "app.js")


def document(data: bytes = b"null") -> str:
    """`data` is a whole run as JSON, for a page that has no server."""
    script, style = "\n".join(map(_read, _SCRIPTS)), _read("style.css")
    policy = (
        f"default-src 'none'; img-src data:; connect-src 'self'; script-src {_hash(script)}; style-src {_hash(style)}"
    )
    inert = data.decode().replace("<", "\\u003c")  # or a model's `</script>` would end it
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><title>Rollcage</title>'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}"><style>{style}</style></head>'
        f'<body><script id="data" type="application/json">{inert}</script><script>{script}</script></body></html>'
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
