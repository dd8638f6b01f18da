"""The plugin that offers our own networks, optimizers and functions."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from engine.compiler.functions import FUNCTIONS
from engine.networks.taylor import ACTIVATIONS
from engine.plugins import Registry, hookimpl
from engine.settings import Layers


class BuiltIn:
    __name__ = "pinn-engine"

    @hookimpl
    def engine_networks(self) -> dict[str, Any]:
        return {activation: partial(_layers, activation) for activation in ACTIVATIONS}

    @hookimpl
    def engine_optimizers(self) -> dict[str, Any]:
        from engine.training.methods import METHODS

        return METHODS

    @hookimpl
    def engine_functions(self) -> dict[type, Any]:
        return FUNCTIONS


def registry_with(plugins: Iterable[Any] = ()) -> Registry:
    return Registry(BuiltIn(), *plugins)


def _layers(activation: Any, inputs: int, outputs: int, **options: Any) -> Layers:
    """In place of a module, a description of one whose derivatives are carried forward."""
    return Layers(activation=activation, **options)
