from typing import NamedTuple
class Record(NamedTuple):
    tolerance: float
    seconds: float
    errors: dict[str, float]
    history: dict[str, list[float]]
