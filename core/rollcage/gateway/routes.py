"""Which dialects are served over HTTP, and at which paths."""

import logging
from collections.abc import Awaitable, Callable, Iterable

from aiohttp import web

from rollcage.contracts import Dialect, RequestHead
from rollcage.errors import describe
from rollcage.plugins.registry import installed

log = logging.getLogger(__name__)


def working_dialects() -> dict[str, Dialect]:
    """The installed dialects, by name. A broken one is left out, so that it fails only the agents that speak it."""
    dialects = {}
    for entry in installed().entries("dialect"):
        try:
            dialect = entry.load()()
            # Paths that cannot be served raise here, and not in a server that others share.
            add_posts(web.Application(), {*dialect.served_paths(), *dialect.counting_paths()}, _unused)
            dialects[entry.name] = dialect
        except Exception as error:
            log.warning("The dialect %s is not served: %s", entry.name, describe(error))
    return dialects


def add_posts(
    app: web.Application, paths: Iterable[str], handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> None:
    for path in paths:
        app.router.add_post(path.replace("{model}", "{model:.+}"), handler)  # a model's name may hold slashes


def head_of(http: web.Request) -> RequestHead:
    return RequestHead(http.path, http.query, http.headers, http.match_info.get("model"))


async def _unused(http: web.Request) -> web.StreamResponse:
    raise web.HTTPNotFound
