"""What records training: the history, and TensorBoard."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import perf_counter, time, time_ns
from typing import Any, Self

from engine.errors import ProblemError

# TensorBoard gets every step while that takes under this many seconds and this share of the run.
ALLOWANCE, SHARE = 0.05, 0.01


class History:
    """One value a step for every tag. A term that a step does not touch keeps its last value."""

    def __init__(self, earlier: Mapping[str, list[float]] = {}) -> None:
        self.series = {tag: list(values) for tag, values in earlier.items()}
        self.steps = max(map(len, self.series.values()), default=0)

    def observe(self, figures: dict[str, float], status: str) -> None:
        for tag in [tag for tag in figures if tag not in self.series]:
            self.series[tag] = [0.0 if tag.startswith("loss/") else figures[tag]] * self.steps
        for tag, values in self.series.items():
            values.append(figures[tag] if tag in figures else values[-1])
        self.steps += 1


class Board:
    """TensorBoard events, written without the cost of importing `torch.utils.tensorboard`."""

    def __init__(self, folder: Path, steps: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        try:
            folder.mkdir(parents=True, exist_ok=True)
            seconds, rest = divmod(time_ns(), 10**9)
            file = (folder / f"events.out.tfevents.{seconds}.{rest:09}").open("xb")
        except OSError as error:
            raise ProblemError(f"Cannot write logs to {folder}: {error.strerror}.") from None
        self._writer, self._event, self._step = RecordWriter(file), Event, steps - 1
        self._begun, self._spent = perf_counter(), 0.0
        self._unwritten: dict[str, float] = {}
        self._write(file_version="brain.Event:2")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scalars()
        with suppress(OSError):
            self._writer.close()

    def observe(self, figures: dict[str, float], status: str) -> None:
        self._step, self._unwritten, now = self._step + 1, figures, perf_counter()
        if self._spent < ALLOWANCE + SHARE * (now - self._begun):
            self._scalars()
            self._spent += perf_counter() - now

    def picture(self, tag: str, png: bytes) -> None:
        width, height = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])
        image = {"encoded_image_string": png, "width": width, "height": height, "colorspace": 4}
        self._write(summary={"value": [{"tag": tag, "image": image}]})

    def _scalars(self) -> None:
        if values := [{"tag": tag, "simple_value": v} for tag, v in self._unwritten.items()]:
            self._write(summary={"value": values})
        self._unwritten = {}

    def _write(self, **content: Any) -> None:
        if self._writer.closed:
            return
        event = self._event(wall_time=time(), step=max(self._step, 0), **content)
        try:
            self._writer.write(event.SerializeToString())
            self._writer.flush()
        except OSError as error:
            warnings.warn(f"The TensorBoard log ends here: {error.strerror}.", stacklevel=1)
            with suppress(OSError):
                self._writer.close()
