import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    """Relative paths in a test are its own, and nothing is written into the checkout."""
    monkeypatch.chdir(tmp_path)
