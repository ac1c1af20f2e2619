import pytest

from rollcage.builtins.data.tasksets import file


@pytest.fixture
def load(tmp_path):
    """Saves a data file, and loads its tasks."""

    def load(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return file(tmp_path / name, **options)

    return load
