import pytest

from rollcage.builtins.subprocess import Subprocess
from rollcage.testing.runtimes import RuntimeConformance


class TestSubprocess(RuntimeConformance):
    @pytest.fixture
    def runtime(self, tmp_path):
        return Subprocess(Subprocess.Config(scratch=tmp_path / "boxes"))
