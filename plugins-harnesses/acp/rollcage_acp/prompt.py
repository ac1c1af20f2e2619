"""A user's turn, as the protocol's content blocks."""

import re
from collections.abc import Sequence

from rollcage.errors import HarnessError
from rollcage.records import Json, Message

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")


def blocks(messages: Sequence[Message], *, images: bool) -> list[Json]:
    found: list[Json] = []
    for message in messages:
        if message.role != "user":
            hint = " Give it as the task's system_prompt." if message.role == "system" else ""
            raise HarnessError(f"an ACP agent takes user messages only, not the prompt's {message.role} message.{hint}")
        for part in message.content:
            if part.type == "text":
                found.append({"type": "text", "text": part.text})
            elif part.type != "image":
                raise HarnessError(f"an ACP agent takes text and images only, not the prompt's {part.type} part")
            elif not images:
                raise HarnessError("the prompt has an image, and this agent takes none")
            elif head := _DATA_URL.match(part.url):
                found.append({"type": "image", "mimeType": head[1], "data": part.url[head.end() :]})
            else:
                raise HarnessError(f"an ACP agent needs an image's bytes (rc.Image.of), not {part.url[:100]}")
    return found
