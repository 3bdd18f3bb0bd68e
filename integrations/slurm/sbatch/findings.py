"""Defines a reason or a warning about a Slurm job."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SlurmFinding:
    """This is a reason or a warning in Slurm's units. `tres` is a TRES, `WALL`, `JOBS`, or empty."""

    code: str
    message: str
    tres: str = ""
    requested: int | None = None
    limit: int | None = None
    policy: str | None = None
    nodes: int = 0
    lasting: bool = True
    option: str = ""
    """The job would not have this reason without this option."""
