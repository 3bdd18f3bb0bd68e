"""Exit statuses, and the errors that end a client command with one line."""

from enum import IntEnum
from typing import IO, Any, ClassVar

import click

from headroom.client.terminal import tell


class Status(IntEnum):
    OK = 0
    REFUSED = 1
    INVALID = 2
    WAITS = 3
    UNREACHABLE = 69
    DENIED = 77
    NOT_RUN = 125
    NOT_EXECUTABLE = 126
    NOT_FOUND = 127


class Failure(click.ClickException):
    """The server understood, and said no."""

    exit_code: ClassVar[int] = Status.REFUSED

    def show(self, file: IO[Any] | None = None) -> None:
        tell(self.message)


class Invalid(Failure):
    exit_code = Status.INVALID


class Missing(Invalid):
    """The server has no such node or job."""


class Denied(Failure):
    exit_code = Status.DENIED


class Unreachable(Failure):
    """Headroom did not answer, and might if asked again."""

    exit_code = Status.UNREACHABLE


class NotRun(Failure):
    """Any failure of `headroom run` itself. The other statuses could be the command's."""

    exit_code = Status.NOT_RUN
