"""Decides which job each process on a card belongs to, and so which jobs a card's use is due to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace

from headroom.accounts.models import User
from headroom.common.names import fold
from headroom.common.samples import MAX_PROCESSES, ProcessSample
from jobs.scheduler import RunningJob
from nodes.records import EMPTY_CARD_MEMORY, CardMetrics, CardProcess

Weigher = Callable[[Sequence[CardProcess]], list[float]]


def attribute(cards: Mapping[int, CardMetrics], jobs: Collection[RunningJob]) -> dict[int, CardMetrics]:
    """Return one sample's cards with each process's job, given the jobs that ran on the node at its time.

    A process is a job's by its tag, or else by its Unix user. On a booked card, one that is neither is an intruder
    only if that is certain, since a job's owner may have another name on the machine.
    """
    by_id = {job.id: job for job in jobs}
    processes = [process for card in cards.values() for process in card.processes or ()]
    owners = _owners_by_login(processes, by_id)
    attributed = dict(cards)
    for slot, card in cards.items():
        if card.processes:
            holders = [job for job in jobs if slot in job.slots]
            found = (_attributed(process, holders, by_id, owners) for process in card.processes)
            attributed[slot] = replace(card, processes=tuple(found))
    return attributed


def _owners_by_login(processes: Iterable[ProcessSample], jobs: Mapping[int, RunningJob]) -> dict[str, set[str]]:
    """Return the users that each Unix user is known to act for: by the tags of its processes, or else by its name."""
    namesakes = {fold(job.user): job.user for job in jobs.values()}
    owners = defaultdict(set)
    for process in processes:
        if process.user and (job := jobs.get(process.job or 0)):
            owners[process.user].add(job.user)
        if process.user and fold(process.user) in namesakes:
            owners[process.user].add(namesakes[fold(process.user)])
    return dict(owners)


def _attributed(
    process: CardProcess, holders: list[RunningJob], jobs: Mapping[int, RunningJob], owners: Mapping[str, Set[str]]
) -> CardProcess:
    tagged = jobs.get(process.job or 0)
    if tagged in holders:
        return process
    users = {tagged.user} if tagged else owners.get(process.user or "", set())
    own = [job for job in holders if job.user in users]
    if own:
        return replace(process, job=own[0].id if len(own) == 1 else None)
    intruder = _matters(process) and bool(not holders or tagged or _is_somebody_else(process.user, holders, owners))
    return replace(process, job=tagged.id if tagged else None, intruder=intruder)


def _is_somebody_else(login: str | None, holders: list[RunningJob], owners: Mapping[str, Set[str]]) -> bool:
    """Return whether a Unix user is known to be another person, or all holders are known to have other logins."""
    if not login or login == "root" or login.isdecimal():
        return False  # Anybody's containers run as root, or under a uid without a name.
    known = {user for users in owners.values() for user in users}
    return login in owners or all(job.user in known for job in holders) or User.named(login) is not None


def _matters(process: CardProcess) -> bool:
    """Return whether it holds more than a display server or a monitor does."""
    return process.memory is None or process.memory > EMPTY_CARD_MEMORY


def counted_processes(card: CardMetrics, holders: Collection[int]) -> list[CardProcess]:
    """Return the processes that divide a card's use, given its jobs' ids. A list that may have been cut has none."""
    listed = card.processes if card.processes and len(card.processes) < MAX_PROCESSES else ()
    return [process for process in listed if process.job in holders or _matters(process)]


def by_memory(processes: Sequence[CardProcess]) -> list[float]:
    """Weigh processes by their memory, or else alike."""
    sizes: list[float] = [process.memory or 0 for process in processes]
    return sizes if all(sizes) else [1] * len(sizes)


def by_utilization(processes: Sequence[CardProcess]) -> list[float]:
    """Weigh processes by their own utilization, or by their memory where the source does not measure that."""
    utils = [process.util for process in processes if process.util is not None]
    return utils if any(utils) and len(utils) == len(processes) else by_memory(processes)


def use_shares(card: CardMetrics | None, booked: Mapping[int, int], weigh: Weigher) -> dict[int, float]:
    """Return the part of a card's use that is due to each job, given how much of the card each has booked.

    Jobs divide the use of unknown processes as they divide the card, and an intruder's is nobody's.
    """
    total = sum(booked.values())
    by_booking = {job_id: part / total for job_id, part in booked.items()}
    processes = counted_processes(card, booked.keys()) if card else []
    if not processes:
        return by_booking
    weights: defaultdict[int | None, float] = defaultdict(float)
    for process, weight in zip(processes, weigh(processes), strict=True):
        owner = process.job if process.job in booked else 0 if process.intruder else None
        weights[owner] += weight
    whole = sum(weights.values())
    return {job_id: (weights[job_id] + weights[None] * by_booking[job_id]) / whole for job_id in booked}
