"""Finds problems: in installed plugins, by name, and in users' files and folders."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pluggy

from engine.errors import ProblemError, choices
from engine.statement.problem import Problem

GROUP = "pinn_engine"
hookimpl = pluggy.HookimplMarker(GROUP)
hookspec = pluggy.HookspecMarker(GROUP)

Maker = Callable[[], Problem]


class Hooks:
    @hookspec
    def engine_problems(self) -> Mapping[str, Maker]:  # type: ignore[empty-body]
        """The plugin's problems: for each name, a callable that returns a `Problem`."""


@dataclass
class Registry:
    problems: dict[str, dict[str, Maker]] = field(default_factory=dict)  # by name, then plugin
    broken: dict[str, str] = field(default_factory=dict)  # why, by plugin

    @classmethod
    def installed(cls) -> "Registry":
        registry = cls()
        for entry in entry_points(group=GROUP):
            plugin = f"{entry.name} ({entry.value})"
            try:
                with _users_code():
                    offered = _offered(entry.load())
            except ProblemError as error:
                registry.broken[plugin] = str(error)
                continue
            for name, maker in offered.items():
                registry.problems.setdefault(name, {})[plugin] = maker
        return registry

    def maker(self, name: str) -> Maker:
        if name not in self.problems:
            broken = "".join(f"\nThe plugin {p} is broken: {why}" for p, why in self.broken.items())
            raise ProblemError(
                f"There is no problem or path named {name}. {choices(name, self.problems)}{broken}"
            )
        (maker, *others) = self.problems[name].values()
        if others:
            raise ProblemError(
                f"The plugins {' and '.join(self.problems[name])} both offer {name}. Uninstall or "
                "rename one, or give the path of its file."
            )
        return maker


def find_problem(target: str) -> Problem:
    """From a folder, a `.py` file, `file.py:NAME` or a registered name. A path that exists wins."""
    path, name = Path(target), None
    if not path.exists() and ":" in target and Path(target.rpartition(":")[0]).exists():
        path, name = Path(target.rpartition(":")[0]), target.rpartition(":")[2]
    # A folder with no Python in it, such as an earlier run's output, does not hide a name.
    if path.is_file() or (path.is_dir() and any(path.glob("*.py"))):
        return _from_file(_file_of(path).resolve(), name)
    if path.parent not in (Path(), Path("problems")) or path.suffix == ".py":
        raise ProblemError(
            f"{target} has no Python file in it."
            if path.is_dir()
            else f"There is no file or folder {target}."
        )
    maker = Registry.installed().maker(path.name)
    source = getattr(inspect.getmodule(maker), "__file__", None)
    return _made(maker, path.name, Path(source).parent if source else Path())


def _file_of(path: Path) -> Path:
    if path.is_file():
        if path.suffix != ".py":
            raise ProblemError(f"{path} is not a Python file. For measurements, use --data.")
        return path
    files = sorted(path.glob("*.py"))
    for usual in ("problem.py", f"{path.resolve().name}.py", "__init__.py"):
        if path / usual in files:
            return path / usual
    if len(files) > 1:
        raise ProblemError(
            f"{path} holds several Python files; name one: {', '.join(f.name for f in files)}."
        )
    return files[0]


def _from_file(file: Path, name: str | None) -> Problem:
    sys.path.insert(0, str(file.parent))  # as Python does for a script, so that its imports work
    try:
        with _users_code(), chdir(file.parent):
            names = runpy.run_path(str(file), run_name=file.stem)
            offered = _offered(SimpleNamespace(**names))
            if name is None and "problem" not in names and len(offered) == 1:
                (name,) = offered
            found = {**names, **offered}.get(name or "problem")
            if found is None:
                own = [
                    *offered,
                    *(key for key, value in names.items() if isinstance(value, Problem)),
                ]
                raise ProblemError(
                    f"{file} defines no `{name or 'problem'}`. Write problem = Problem(...), or "
                    f"pick one with {file.name}:NAME. {choices(name or '', own)}"
                )
            return _made(found, name or "problem", file.parent)
    finally:
        sys.path.remove(str(file.parent))


def _offered(plugin: Any) -> dict[str, Maker]:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    manager.register(plugin, "plugin")
    manager.check_pending()  # a misspelt hook is an error
    offers = manager.hook.engine_problems()
    if not all(isinstance(offer, Mapping) for offer in offers):
        raise ProblemError("engine_problems() must return {name: callable that returns a Problem}.")
    return {name: maker for offer in offers for name, maker in offer.items()}


def _made(maker: Any, name: str, folder: Path) -> Problem:
    with _users_code():
        problem = maker() if callable(maker) else maker
    if not isinstance(problem, Problem):
        raise ProblemError(f"{name} gives a {type(problem).__name__}, not a Problem.")
    return problem.relative_to(folder)


class _Located(ProblemError):
    """An error that already shows the user's line."""


@contextmanager
def _users_code() -> Iterator[None]:
    """Report a failure at the user's own line, and keep their prints off standard output."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except _Located:
        raise
    except SyntaxError as error:
        raise _Located(
            f"{error.filename}, line {error.lineno}:\n    {(error.text or '').strip()}\n"
            f"SyntaxError: {error.msg}"
        ) from None
    except (Exception, SystemExit) as error:
        what = str(error) if isinstance(error, ProblemError) else f"{type(error).__name__}: {error}"
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if not _is_library(f.filename)
        ]
        own = [f for f in frames if Path(f.filename).parent == Path(frames[0].filename).parent]
        line = f"{own[-1].filename}, line {own[-1].lineno}:\n    {own[-1].line}\n" if own else ""
        raise _Located(line + what) from None


def _is_library(filename: str) -> bool:
    homes = Path(__file__).parent, Path(pluggy.__file__).parent
    standard = (
        Path(filename).is_relative_to(Path(traceback.__file__).parent)
        and "site-packages" not in filename
    )
    return (
        filename.startswith("<") or standard or any(Path(filename).is_relative_to(h) for h in homes)
    )
