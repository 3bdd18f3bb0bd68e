"""Describes all that the far side needs. It travels inside the connection, so no shell and no `ps` ever sees it."""

import json
import os
import re
import signal
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from headroom.client.api import Document
from headroom.client.credentials import Credentials
from headroom.client.failures import Failure
from headroom.client.running.reminders import Reminder
from headroom.client.running.supervisor import Invocation

OF_THIS_MACHINE = re.compile(
    r"(SSH|XDG|DBUS|TMUX|WAYLAND|VSCODE|CUDA_MPS)(_.*)?|HEADROOM_(NODE|LOCK_DIR)"
    r"|HOME|USER|LOGNAME|SHELL|MAIL|HOST|HOSTNAME|DISPLAY|XAUTHORITY|KRB5CCNAME|TMPDIR|STY|_"
)
"""These variables describe a machine or a login, so the command gets the far side's."""


def to_wire(text: str) -> str:
    """Spell a name or an argument byte by byte, since the two machines may differ in their encodings."""
    return os.fsencode(text).decode("latin-1")


def from_wire(text: str) -> str:
    return os.fsdecode(text.encode("latin-1"))


def working_folder() -> str:
    """Return the folder as the shell spells it. A link that all nodes share may lead elsewhere on each."""
    with suppress(KeyError, OSError):
        if (typed := Path(os.environ["PWD"])).is_absolute() and typed.samefile("."):
            return str(typed)
    try:
        return str(Path.cwd())
    except OSError:
        raise Failure("The current folder no longer exists. The command was not run.") from None


def loopback_id() -> str:
    """Return a text that two processes share only if 127.0.0.1 is the same to both."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/net').stat().st_ino}"


@dataclass(frozen=True)
class Handover:
    job: Document
    submission: Document
    ends_with_command: bool
    lease: int
    grace: int
    signals: list[tuple[int, int]]
    """Each is a lead time and a signal's number."""
    folder: str
    words: list[str]
    variables: dict[str, str]
    tunnel: str
    """This socket leads to the server, if HEADROOM_URL names the near side's loopback."""
    loopback: str
    terminals: list[int]
    """These standard streams are to be a terminal."""
    size: tuple[int, int]

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        return cls(**json.loads(payload))

    def invocation(self) -> Invocation:
        """Return the command for the far side. That side's own PATH is searched after the user's."""
        sent = {from_wire(name): from_wire(value) for name, value in self.variables.items()}
        folders = [*os.get_exec_path(sent), *os.get_exec_path()]
        path = os.pathsep.join(dict.fromkeys(folders))
        environment = {**os.environ, **sent, "PATH": path, "PWD": from_wire(self.folder)}
        signals = [Reminder(lead_time, signal.Signals(number)) for lead_time, number in self.signals]
        return Invocation(list(map(from_wire, self.words)), environment, self.grace, signals)


def variables_to_send(invocation: Invocation, credentials: Credentials) -> dict[str, str]:
    variables = {**invocation.environment, "HEADROOM_URL": credentials.url, "HEADROOM_TOKEN": credentials.token}.items()
    return {to_wire(name): to_wire(value) for name, value in variables if not OF_THIS_MACHINE.fullmatch(name)}
