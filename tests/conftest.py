import gc
import json
import sys
from typing import NamedTuple

import pytest
from commands import write

from engine.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    """Relative paths in a test are its own, and nothing is written into the checkout."""
    monkeypatch.chdir(tmp_path)


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def engine(monkeypatch, capsys):
    """Runs the command in this process, without its tuning of the garbage collector."""
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["engine", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return Done(caught.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def run(engine):
    def call(*arguments):
        done = engine("run", *arguments, "--json", "--max-seconds", 20)
        assert done.status == 0, done.err
        return json.loads(done.out)

    return call


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a module look like an installed plugin."""
    names = []

    def call(name, source):
        metadata = f"site/{name}-1.dist-info"
        write(f"site/{name}.py", source)
        write(f"{metadata}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        write(f"{metadata}/entry_points.txt", f"[pinn_engine]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path / "site")
        names.append(name)

    yield call
    for name in names:
        sys.modules.pop(name, None)
