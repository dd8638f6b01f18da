"""Redraws the picture of every shipped problem: python docs/figures/draw.py."""

from io import BytesIO
from pathlib import Path

from PIL import Image

from engine import solve
from engine.plugins import Registry

registry = Registry()
for name in registry.offers("problem"):
    picture = Image.open(BytesIO(solve(registry.find("problem", name)()).png())).convert("RGB")
    picture.quantize(dither=Image.Dither.NONE).save(Path(__file__).with_name(f"{name}.png"))
