"""The base of everything that users fill in: immutable, and wrong input is a `ProblemError`."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from engine.errors import ProblemError, choices


class Checked(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False
    )

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise ProblemError(self._explain(error.errors()[0])) from None

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**{**given, **changes})

    @classmethod
    def _explain(cls, fault: Any) -> str:
        if fault["type"] == "value_error":
            return str(fault["ctx"]["error"])
        field = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            return f"{cls.__name__} has no field {field}. {choices(field, cls.model_fields)}"
        if fault["type"] == "missing":
            return f"{cls.__name__} needs {field}."
        return f"{cls.__name__}: {field} is {fault['input']!r}. {fault['msg']}."
