"""The errors that streamcm raises on purpose."""

import contextlib
import json
import reprlib
from collections.abc import Iterator

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def argument(name: str, value: str) -> str:
    """An argument with its value, for a message.

    >>> print(argument("every", "15m"))
    `every="15m"`
    """
    return f"`{name}={json.dumps(value, ensure_ascii=False)}`"


class InputError(ValueError):
    """An argument, a setting or a file's content is refused. Nothing has changed.

    The message puts arguments in backticks, so that the command line can show its flags there.
    """


class RowError(InputError):
    """One value is refused.

    It keeps its parts, so that a caller who knows the file or the column can name those.

    >>> print(RowError("w", 3, -1.0, "which is negative"))
    w[3] is -1.0, which is negative
    """

    def __init__(self, name: str, row: int | None, value: object, reason: str) -> None:
        super().__init__(name, row, value, reason)
        self.name, self.row, self.value, self.reason = name, row, value, reason

    @property
    def problem(self) -> str:
        """The message without the place: ``is -1.0, which is negative``."""
        shown = "NaN" if isinstance(self.value, float) and self.value != self.value else None
        return f"is {shown or _brief.repr(self.value)}, {self.reason}"

    def __str__(self) -> str:
        return f"{self.name}{'' if self.row is None else f'[{self.row}]'} {self.problem}"


class StoreError(OSError):
    """A store or a snapshot file is missing, damaged, too new or cannot be written."""


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional dependency: say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed: in the streamcm checkout, run "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from None
