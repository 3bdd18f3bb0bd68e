"""Holds a command to its CPU and RAM in a systemd scope, where the host allows one."""

import os
import shutil
import subprocess
from dataclasses import dataclass

from headroom.client.api import Document
from headroom.common import units

TIMEOUT = 10
PROBE = """
while IFS=: read -r _ controllers path; do
    case ,$controllers, in
        ,,) grep -qs '^[0-9]' "/sys/fs/cgroup$path/cpu.max" && echo cpu
            grep -qs '^[0-9]' "/sys/fs/cgroup$path/memory.max" && echo ram ;;
        *,cpu,*) grep -qsx 100000 "/sys/fs/cgroup/cpu$path/cpu.cfs_quota_us" && echo cpu ;;
        *,memory,*) grep -qsx 1073741824 "/sys/fs/cgroup/memory$path/memory.limit_in_bytes" && echo ram ;;
    esac
done </proc/self/cgroup
exit 0
"""
"""Run in a scope of one core and one GiB, it names the limits that the kernel really has, under cgroup v2 or v1."""


class NoScope(Exception):
    """The message says why this machine cannot make a scope."""


@dataclass(frozen=True)
class SystemdScope:
    prefix: tuple[str, ...] = ()
    """These words go before the command."""
    enforced: tuple[str, ...] = ()
    notice: str = ""


def scope_for(job: Document) -> SystemdScope:
    """Return a scope for the job. It tries one first, since systemd silently accepts a limit that it cannot enforce."""
    amounts = {
        name: units.parse(name, job["resources"][name]) for name in (units.CPU, units.RAM) if job["resources"].get(name)
    }
    try:
        start = _systemd_run()
        probe_limits = _limits({name: units.scale(name) for name in amounts})
        limited = _output(*start, *probe_limits, "--", "/bin/sh", script=PROBE).split()
    except NoScope as error:
        return SystemdScope(notice=_notice(list(amounts), str(error)))
    enforced = tuple(name for name in amounts if name in limited)
    lacking = [name for name in amounts if name not in limited]
    prefix = (*start, f"--description=Headroom job {job['id']}", *_limits(amounts), "--")
    notice = _notice(lacking, "systemd gives this user no cgroup controller for that") if lacking else ""
    return SystemdScope(prefix if enforced else (), enforced, notice)


def _systemd_run() -> list[str]:
    if (program := shutil.which("systemd-run")) is None:
        raise NoScope("there is no systemd-run")
    words = [program, "--scope", "--quiet", "--collect", "--no-ask-password", *(["--user"] if os.geteuid() else [])]
    # A systemd that has this option may otherwise replace $NAME in the command's arguments.
    return words + (["--expand-environment=no"] if "--expand-environment" in _output(program, "--help") else [])


def _limits(amounts: units.Amounts) -> list[str]:
    limits = [f"CPUQuota={amounts[units.CPU] / 10:.1f}".removesuffix(".0") + "%"] if units.CPU in amounts else []
    limits += [f"MemoryMax={amounts[units.RAM]}", "MemorySwapMax=0"] if units.RAM in amounts else []
    return [f"--property={limit}" for limit in limits]


def _output(*command: str, script: str = "") -> str:
    try:
        done = subprocess.run(command, input=script, capture_output=True, text=True, errors="replace", timeout=TIMEOUT)
    except (OSError, subprocess.TimeoutExpired):
        raise NoScope("systemd-run does not answer") from None
    if done.returncode:
        cause = done.stderr.strip().partition("\n")[0].rstrip(".") or f"status {done.returncode}"
        raise NoScope(f"systemd-run says “{cause}”")
    return done.stdout


def _notice(names: list[str], cause: str) -> str:
    verb = "are" if len(names) > 1 else "is"
    return f"{' and '.join(map(units.title, names))} {verb} booked but not enforced here: {cause}."
