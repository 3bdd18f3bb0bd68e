"""Turns Slurm's amounts into Headroom's, and puts them and its limits in plain words."""

from headroom.common.units import CPU, DISK, GPU, MILLI, RAM, Amounts, describe
from integrations.integration import MIB
from integrations.slurm.cluster import JOBS, UNLIMITED, WALL, Tres
from integrations.slurm.limits import Limit
from policies.rules.sentences import counted, span

RESOURCES = {"cpu": CPU, "mem": RAM, "tmp": DISK, "gres/gpu": GPU}
"""These TRES, and a node's TmpDisk, are resources of Headroom's."""


def resource_of(tres: str) -> str | None:
    """Return Headroom's resource for a TRES, or None for one that Headroom does not count."""
    return RESOURCES.get(tres.partition(":")[0])


def unit_of(tres: str) -> int:
    """Return how many of Headroom's units make one of Slurm's."""
    return MIB if resource_of(tres) in (RAM, DISK) else MILLI


def amounts_of(tres: Tres) -> Amounts:
    """Return the amounts in Headroom's units. Where only the cards of each model are counted, they add up."""
    cards = sum(count for name, count in tres.items() if name.startswith("gres/gpu:"))
    counts = {"gres/gpu": cards} | dict(tres)
    return {resource: counts[name] * unit_of(name) for name, resource in RESOURCES.items() if counts.get(name)}


def card_models_in(tres: Tres) -> list[str]:
    return [name.removeprefix("gres/gpu:") for name, count in tres.items() if count and name.startswith("gres/gpu:")]


def tres_words(tres: str, amount: int) -> str:
    """Return an amount such as "2 a100 GPUs" or "1 day"."""
    if tres in RESOURCES:
        return describe(RESOURCES[tres], amount * unit_of(tres))
    if tres == WALL:
        return "unlimited time" if amount >= UNLIMITED else span(amount) if amount else "no time"
    if tres.startswith("gres/gpu:"):
        return counted(amount, f"{tres.removeprefix('gres/gpu:')} GPU")
    if tres in (JOBS, "node"):
        return counted(amount, "job" if tres == JOBS else tres)
    return f"{amount:,} {tres.removeprefix('gres/')}"


def amount_words(limit: Limit, amount: int) -> str:
    """Return an amount of what this limit counts."""
    return f"{amount:,} {limit.tres} minutes" if "Mins" in limit.name else tres_words(limit.tres, amount)


def limit_words(limit: Limit) -> str:
    """Return a sentence such as "QOS normal allows each user 3 GPUs at a time (MaxTRESPerUser)"."""
    holder = str(limit.holder)
    holder = holder[0].upper() + holder[1:]
    amount = amount_words(limit, limit.amount)
    if limit.name.startswith("Min"):
        return f"{holder} takes only jobs of at least {amount} ({limit.name})"
    if not limit.adds_up:
        where = " on each node" if limit.name.endswith("PerNode") else ""
        return f"{holder} allows a job at most {amount}{where} ({limit.name})"
    if "Mins" in limit.name or limit.name == "GrpWall":
        return f"{holder} has a budget of {amount} ({limit.name})"
    whom = "each user " if limit.name.endswith("PerUser") else "each account " if "PerAccount" in limit.name else ""
    when = "running or waiting" if "Submit" in limit.name else "at a time"
    verb = "allows" if limit.holder.kind == "qos" else "is allowed"
    return f"{holder} {verb} {whom}{amount} {when} ({limit.name})"
