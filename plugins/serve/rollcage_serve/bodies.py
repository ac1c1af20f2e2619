"""Reading a request's body and writing a reply's, in JSON or msgpack."""

import asyncio
import contextlib
from typing import Any, TypeVar

import msgpack
from aiohttp import web
from pydantic import BaseModel, ValidationError

from rollcage.errors import nearest
from rollcage.records import dumps, loads
from rollcage_serve import limits
from rollcage_serve.api import JSON, MSGPACK, Refusal

M = TypeVar("M", bound=BaseModel)

_PLAIN = (str, int, float, type(None))


async def read(request: web.Request, model: type[M]) -> M:
    """Raises `Refusal`."""
    if request.content_type not in (JSON, MSGPACK):  # which a web page cannot send to another origin unasked
        raise Refusal(415, f"Set Content-Type to {JSON} or {MSGPACK}.")
    data = await _bytes(request)
    try:
        value = loads(data) if request.content_type == JSON else msgpack.unpackb(data)
        _check(value, limits.DEPTH)
    except ValueError as error:
        raise Refusal(400, f"The body is not usable {request.content_type}: {str(error) or 'malformed'}") from None
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] == "missing")  # a typo explains a gap
        place = ".".join(map(str, problem["loc"]))[:200] or "body"
        unknown = problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1
        reason = f"no such field. {nearest(place, model.model_fields)}" if unknown else problem["msg"]
        raise Refusal(422, f"{place}: {reason}") from None


def reply(request: web.Request, json: bytes | BaseModel) -> web.Response:
    body = json if isinstance(json, bytes) else dumps(json)
    if MSGPACK in request.headers.get("Accept", ""):
        with contextlib.suppress(OverflowError):  # an integer beyond 64 bits, which only JSON can hold
            return web.Response(body=msgpack.packb(loads(body)), content_type=MSGPACK)
    return web.Response(body=body, content_type=JSON)


async def _bytes(request: web.Request) -> bytes:
    too_large = Refusal(413, f"The body is over the limit of {limits.BODY_BYTES >> 20} MiB.")
    if (request.content_length or 0) > limits.BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except web.RequestPayloadError:
        raise Refusal(400, "The body is not encoded as its headers say.") from None
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive within {limits.BODY_SECONDS} s.") from None


def _check(value: Any, depth: int) -> None:
    """Only what JSON can hold, and shallow enough to be read again inside its episode."""
    if isinstance(value, _PLAIN):
        return
    if type(value) not in (dict, list) or (type(value) is dict and bytes in map(type, value)):
        raise ValueError("binary and extension values have no place in it. Send bytes as base64 text.")
    if not depth:
        raise ValueError(f"nested more than {limits.DEPTH} levels deep")
    for item in value.values() if type(value) is dict else value:
        _check(item, depth - 1)
