import asyncio
import platform

import pytest

from rollcage.errors import SandboxError
from rollcage.testing.toolsets import Safe
from rollcage_mcp.parcel import parcel_of


@pytest.fixture(scope="session")
def server_kit(lacking):
    try:
        return asyncio.run(parcel_of(Safe).kit.pack(platform.machine().replace("arm64", "aarch64")))
    except SandboxError as error:
        lacking(str(error))


@pytest.fixture
def boxed(request, runtime_table):
    """A `[runtime]` table in which a toolset's server can run here."""

    def boxed(name):
        table = runtime_table(name)
        if name != "subprocess":
            request.getfixturevalue("server_kit")
        return table

    return boxed
