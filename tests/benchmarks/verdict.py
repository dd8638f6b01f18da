"""The error estimate against the true error, on random problems with manufactured solutions."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from manufactured import trial

trials = [trial(seed) for seed in range(500)]
error, estimate, tolerance = np.array([own[1:] for own in trials if own[0]]).T
print(
    f"solved {len(error)} of {len(trials)}; worst error / tolerance {(error / tolerance).max():.2g}"
)
above_rounding = error > 1e-12
spread = np.percentile((estimate / error)[above_rounding], [0, 5, 50, 95])
print(f"estimate / error over the {above_rounding.sum()} errors above 1e-12:", end=" ")
print("least {:.2g}, 5% {:.2g}, median {:.2g}, 95% {:.2g}".format(*spread))
