"""Keeping keys out of what is shown and stored."""

import json
from collections.abc import Iterable
from typing import AnyStr

_MARK = "[redacted]"


class Redactor:
    def __init__(self) -> None:
        self._secrets: list[str] = []

    def add(self, secrets: Iterable[str]) -> None:
        spellings = {form for secret in filter(_is_real, secrets) for form in (secret, json.dumps(secret)[1:-1])}
        self._secrets = sorted({*self._secrets, *spellings}, key=len, reverse=True)

    def __call__(self, text: AnyStr) -> AnyStr:
        for secret in self._secrets:
            text = (
                text.replace(secret, _MARK) if isinstance(text, str) else text.replace(secret.encode(), _MARK.encode())
            )
        return text


def _is_real(secret: str) -> bool:
    """Local servers take placeholders such as `none`. Striking those out would falsify what a model said."""
    return len(secret) >= 16 or (len(secret) >= 8 and not secret.isalpha() and not secret.isdigit())
