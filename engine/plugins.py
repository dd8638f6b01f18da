"""The hooks, and what plugins offer through them."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from functools import cached_property, partial
from importlib.metadata import entry_points
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import pluggy

from engine.errors import ProblemError, choices

GROUP = "pinn_engine"
hookimpl = pluggy.HookimplMarker(GROUP)
hookspec = pluggy.HookspecMarker(GROUP)

Kind = Literal["problem", "network", "optimizer", "function"]
Offers = dict[str, dict[str, Any]]  # by name, then by plugin


class Hooks:
    @hookspec
    def engine_problems(self) -> Any:
        """{name: callable that returns a Problem}"""

    @hookspec
    def engine_networks(self) -> Any:
        """{name: callable(inputs, outputs, **options) that returns an nn.Module}"""

    @hookspec
    def engine_optimizers(self) -> Any:
        """{name: a torch optimizer's class, or a callable(parameters, lr=) that returns one}"""

    @hookspec
    def engine_functions(self) -> Any:
        """{a subclass of sympy.Function: its elementwise torch implementation}"""


class Registry:
    """The given plugins come first. Installed ones are imported only for a name that they lack."""

    def __init__(self, *plugins: Any) -> None:
        """Each plugin is a module or other object with hooks, or the path of a Python file."""
        loaded = (run_file(Path(p)) if isinstance(p, str | PathLike) else p for p in plugins)
        with users_code():
            self._given = {getattr(p, "__name__", repr(p)): _manager(p) for p in loaded}
        self._plugins = plugins
        self._offers: dict[tuple[Kind, bool], Offers] = {}
        self.broken: dict[str, str] = {}  # why, by plugin

    def __reduce__(self) -> tuple[Any, ...]:
        return Registry, self._plugins

    def find(self, kind: Kind, name: str) -> Any:
        offered = self.offers(kind, installed=False).get(name) or self.offers(kind).get(name)
        if not offered:
            broken = "".join(f"\nThe plugin {p} is broken: {why}" for p, why in self.broken.items())
            raise ProblemError(self._absence(kind, name) + broken)
        if len(offered) > 1:
            raise ProblemError(
                f"The plugins {' and '.join(offered)} both offer {name}. Uninstall or rename one, "
                "or give the path of its file."
            )
        return next(iter(offered.values()))

    def finder(self, kind: Kind) -> Callable[[str], Any]:
        return partial(self.find, kind)

    def offers(self, kind: Kind, installed: bool = True) -> Offers:
        """What the installed plugins offer, or else the given ones."""
        if (kind, installed) not in self._offers:
            found: Offers = {}
            for plugin, manager in (self._installed if installed else self._given).items():
                with self._excused(plugin) if installed else users_code():
                    for name, item in _offered(manager, kind).items():
                        found.setdefault(name, {})[plugin] = item
            self._offers[kind, installed] = found
        return self._offers[kind, installed]

    @cached_property
    def _installed(self) -> dict[str, pluggy.PluginManager]:
        found = {}
        for entry in entry_points(group=GROUP):
            with self._excused(plugin := f"{entry.name} ({entry.value})"):
                found[plugin] = _manager(entry.load())
        return found

    @contextmanager
    def _excused(self, plugin: str) -> Iterator[None]:
        """A broken plugin does not stop the others."""
        try:
            with users_code():
                yield
        except ProblemError as error:
            self.broken[plugin] = str(error)

    def _absence(self, kind: Kind, name: str) -> str:
        if kind == "function":
            return (
                f"{name} is not supported. Write it with elementary functions, give its values as "
                "a Table, or install or name the plugin whose engine_functions() offers it."
            )
        names = {*self.offers(kind, installed=False), *self.offers(kind)}
        what = "problem or path" if kind == "problem" else kind
        return f"There is no {what} named {name}. {choices(name, names)}"


def _manager(plugin: Any) -> pluggy.PluginManager:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    manager.register(plugin, "plugin")
    hooks = [name for name in vars(Hooks) if name.startswith("engine_")]
    for name, hook in vars(manager.hook).items():
        if name not in hooks:
            raise ProblemError(f"There is no hook {name}. {choices(name, hooks)}")
        if hasattr(plugin, name) and not hook.get_hookimpls():
            raise ProblemError(f"{name} is not marked as a hook; put @engine.hookimpl above it.")
    return manager


def _offered(manager: pluggy.PluginManager, kind: Kind) -> dict[str, Any]:
    from sympy import Basic
    from sympy.core.function import UndefinedFunction

    def fits(key: Any) -> bool:
        if kind != "function":
            return isinstance(key, str)
        is_class = isinstance(key, type) and issubclass(key, Basic)
        return is_class and not isinstance(key, UndefinedFunction)

    hook = f"engine_{kind}s"
    (offer,) = getattr(manager.hook, hook)() or [{}]
    if not (isinstance(offer, Mapping) and all(map(fits, offer))):
        raise ProblemError(f"{hook}() must return {getattr(Hooks, hook).__doc__}.")
    if kind != "function":
        return dict(offer)
    return {key.__name__: (key, implementation) for key, implementation in offer.items()}


def run_file(file: Path) -> SimpleNamespace:
    """What a user's Python file defines."""
    with beside(file := file.resolve(strict=True)):
        return SimpleNamespace(**runpy.run_path(str(file), run_name=file.stem))


@contextmanager
def beside(file: Path) -> Iterator[None]:
    """Run a user's code as Python runs a script in its own folder, so that its imports work."""
    sys.path.insert(0, str(file.parent))
    try:
        with users_code(), chdir(file.parent):
            yield
    finally:
        sys.path.remove(str(file.parent))


class _Located(ProblemError):
    """An error that already shows the user's line."""


@contextmanager
def users_code() -> Iterator[None]:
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
