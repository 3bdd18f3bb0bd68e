"""Starts `headroom run` on a node with the user's own `ssh`. The node's name is the host, as ~/.ssh/config reads it."""

import ipaddress
import random
import secrets
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import IO

import httpx

from headroom.client.failures import ExitStatus, Failure
from headroom.client.remote.frames import GREETING
from headroom.client.running.leased_job import LeasedJob
from headroom.common.names import NAME

FAR_SIDE_FLAG = "--far-side"
FAR_COMMAND = f"sh -c 'PATH=$PATH:$HOME/.local/bin; exec headroom run {FAR_SIDE_FLAG}'"
"""It holds nothing of the user's, and every login shell reads it alike."""
PASSED_ON = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
)
CONNECT_TIMEOUT = 20
LOGIN_TIMEOUT = 120
"""This is time enough to type a password, as sshd's own LoginGraceTime is."""
TURNED_AWAY = "kex_exchange_identification"
"""ssh says this when sshd drops it unheard, as sshd does past MaxStartups."""
ATTEMPTS = 6
SSH_FAILED = 255


class SshConnection:
    def __init__(self, node: str, *, url: httpx.URL, lease: int) -> None:
        self.node = node
        self.tunnel = f"/tmp/headroom-{secrets.token_hex(16)}" if _is_loopback(url.host) else ""
        options = [f"ConnectTimeout={CONNECT_TIMEOUT}", f"ServerAliveInterval={-(-lease // 3)}", "RemoteCommand=none"]
        words = ["ssh", "-T", *(word for option in options for word in ("-o", option))]
        if self.tunnel:
            host = f"[{url.host}]" if ":" in url.host else url.host
            words += ["-R", f"{self.tunnel}:{host}:{url.port or {'http': 80, 'https': 443}[url.scheme]}"]
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                [*words, "--", node, FAR_COMMAND],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._said,
                preexec_fn=_shield,
            )
        except OSError as error:
            raise Failure(f"Cannot start ssh to reach {node}: {error.strerror}. The command was not run.") from None
        assert self.process.stdin
        assert self.process.stdout
        self.outgoing: int = self.process.stdin.fileno()
        self.incoming: IO[bytes] = self.process.stdout

    def greeted(self) -> bool:
        """Wait for the far side, and return False if ssh ends first."""
        if any(line.endswith(GREETING) for line in self.incoming):
            return True
        self.process.wait()
        return False

    def said(self) -> str:
        """Return what ssh and the login shell wrote to stderr."""
        self._said.seek(0)
        return self._said.read().decode(errors="replace")

    def last_words(self) -> str:
        lines = [line.strip() for line in self.said().splitlines() if line.strip()]
        return lines[-1].rstrip(".")[:300] if lines else f"ssh ended with status {self.process.returncode}"

    def close(self, *, patience: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.process.kill()
        self.process.wait()


def connect(leased_job: LeasedJob) -> SshConnection:
    """Return a connection to `headroom run` on the job's node, keeping the job's lease until then."""
    node = leased_job.job["node"]
    if not NAME.match(node):
        raise Failure(f"The node's name, {node}, is not one that ssh can be given. The command was not run.")
    for attempt in range(1, ATTEMPTS + 1):
        connection = SshConnection(node, url=leased_job.api.client.base_url, lease=leased_job.lease)
        try:
            if leased_job.heartbeat_during(connection.greeted, timeout=LOGIN_TIMEOUT):
                return connection
        except BaseException as error:
            connection.close(patience=0)
            if isinstance(error, TimeoutError):
                raise Failure(f"The login to {node} took over {LOGIN_TIMEOUT} s. The command was not run.") from None
            raise
        if TURNED_AWAY not in connection.said() or attempt == ATTEMPTS:
            break
        leased_job.heartbeat()
        time.sleep(min(leased_job.interval, random.uniform(0.5, 1) * attempt))
    raise Failure(f"{_cause(connection)} The command was not run.")


def _cause(connection: SshConnection) -> str:
    node = connection.node
    if connection.process.returncode == SSH_FAILED:
        return f"Cannot reach {node}: {connection.last_words()}."
    if connection.process.returncode == ExitStatus.NOT_FOUND:
        return f"{node} has no `headroom` on the PATH that `ssh {node} COMMAND` gets, or in ~/.local/bin."
    if FAR_SIDE_FLAG in connection.said():
        return f"The `headroom` on {node} is too old for --anywhere."
    return f"`headroom` did not start on {node}: {connection.last_words()}."


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _shield() -> None:
    """Keep the command's signals from ssh, which stays in the terminal's group so that it can ask for a password.

    They are blocked as well as ignored, since an ssh that shares a master's connection sets handlers regardless.
    """
    for number in (*PASSED_ON, signal.SIGTSTP):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
