"""What watches training: the history, TensorBoard and a progress display."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import time
from typing import Any

from engine.errors import ProblemError


class History:
    """One value a step for every tag. A term that a step does not touch keeps its last value."""

    def __init__(self) -> None:
        self.steps = 0
        self.series: dict[str, list[float]] = {}

    def observe(self, figures: dict[str, float], status: str) -> None:
        for tag in [tag for tag in figures if tag not in self.series]:
            self.series[tag] = [0.0 if tag.startswith("loss/") else figures[tag]] * self.steps
        for tag, values in self.series.items():
            values.append(figures[tag] if tag in figures else values[-1])
        self.steps += 1


class Board:
    """TensorBoard events, written without the cost of importing `torch.utils.tensorboard`."""

    def __init__(self, writer: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer, self._event, self._step = writer, Event, 0

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Board"]:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        try:
            writer = EventFileWriter(str(folder.resolve()), max_queue_size=10_000, flush_secs=2)
        except OSError as error:
            raise ProblemError(f"Cannot write logs to {folder}: {error.strerror}.") from None
        try:
            yield cls(writer)
        finally:
            writer.close()

    def observe(self, figures: dict[str, float], status: str) -> None:
        self._add([{"tag": tag, "simple_value": value} for tag, value in figures.items()])
        self._step += 1

    def picture(self, tag: str, png: bytes) -> None:
        width, height = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])
        image = {"encoded_image_string": png, "width": width, "height": height, "colorspace": 4}
        self._add([{"tag": tag, "image": image}])

    def _add(self, values: list[dict[str, Any]]) -> None:
        event = self._event(wall_time=time(), step=self._step, summary={"value": values})
        self._writer.add_event(event)


class Bar:
    """A progress bar on standard error, removed when the solve ends."""

    def __init__(self, display: Any) -> None:
        self._display, self._task = display, display.add_task("starting", total=None, loss="")

    @classmethod
    @contextmanager
    def open(cls) -> Iterator["Bar"]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        text = (
            TextColumn(f"{{task.{key}}}", markup=False) for key in ("description", "fields[loss]")
        )
        columns = (BarColumn(20), TimeElapsedColumn(), *text)
        with Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as display:
            yield cls(display)

    def observe(self, figures: dict[str, float], status: str) -> None:
        loss = f"loss {figures['loss/total']:.1e}"
        self._display.update(self._task, description=status, loss=loss)
