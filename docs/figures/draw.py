"""Redraws the picture of every shipped problem: python docs/figures/draw.py."""

from pathlib import Path

from engine import solve
from engine.plugins import Registry

registry = Registry()
for name in registry.offers("problem"):
    figure = solve(registry.find("problem", name)()).plot()
    figure.savefig(Path(__file__).with_name(f"{name}.png"), dpi=80)
