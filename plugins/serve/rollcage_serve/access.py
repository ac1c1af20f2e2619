"""Who may talk to a server."""

import hmac
import ipaddress
import os
import re
from collections.abc import Mapping

from rollcage.errors import UsageError
from rollcage_serve.api import Refusal

TOKEN_VARIABLE = "ROLLCAGE_TOKEN"


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]{0,4096}", token):  # an HTTP library's complaint would quote it
        raise UsageError(f"{TOKEN_VARIABLE} must be printable ASCII with no spaces, of at most 4096 characters.")
    return token or None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def admit(headers: Mapping[str, str], token: str | None) -> None:
    """Raises `Refusal`. With no token, any program on this machine is trusted, but no page in its browser."""
    if token:
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(errors="replace"), token.encode()):
            raise Refusal(401, f"The token is missing or wrong. Send the server's {TOKEN_VARIABLE} as a bearer token.")
    elif "Origin" in headers:
        raise Refusal(403, "A server with no token does not answer web pages.")
    elif not is_loopback(re.sub(r":\d+$", "", headers.get("Host", "")).strip("[]")):  # as after DNS rebinding
        raise Refusal(403, f"With no {TOKEN_VARIABLE}, the Host header must be localhost or a loopback address.")
