"""Holds a command back until the processes of its cards' last commands have gone."""

import random
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import psutil

from headroom.client.api import Document
from headroom.client.failures import Failure, NotFound, Unreachable
from headroom.client.running import process_tree
from headroom.client.running.gpu_driver import Devices
from headroom.client.running.leased_job import LeasedJob
from headroom.client.running.locks import CardLock, digest
from headroom.client.terminal import tell
from headroom.common import units
from headroom.common.machine.processes import HOLDER_BITS, ProcessTag

NO_QUEUE_TIMEOUT = 15
"""With --no-queue, a command is held back only for as long as another takes to stop under default settings."""
MAX_PIDS_SHOWN = 3
MAX_PASSES = 5


def tag_of(job: Document) -> ProcessTag:
    """Return what tells this job from every other. An id alone can come again, from another server or a restore."""
    return ProcessTag(digest(f"{job['installation']} {job['id']} {job['submitted_at']}", HOLDER_BITS), job["id"])


def _share(job: Document) -> int:
    return min(units.CARD, units.parse(units.GPU, job["resources"].get(units.GPU, 0)))


def _booked_cards(job: Document) -> list[str]:
    """Name a job's cards as its server knows them. A slot stays with its card when the index changes."""
    return [f"{job['installation']} {job['node'].lower()} {slot}" for slot in job["card_slots"]]


@dataclass(frozen=True)
class Blocker:
    """This command still holds a card. Its job and processes are unknown where /proc hides them."""

    job_id: int | None
    processes: list[psutil.Process]

    def __str__(self) -> str:
        if self.job_id is None:
            return "another command"
        owner = ""
        with suppress(psutil.Error):
            owner = f" of {self.processes[0].username()}"
        pids = [str(process.pid) for process in self.processes]
        listed = ", ".join(pids[:MAX_PIDS_SHOWN] + ["…"] * (len(pids) > MAX_PIDS_SHOWN))
        return f"job {self.job_id} (process{'es' * (len(pids) > 1)} {listed}{owner})"


class CardClaim:
    def __init__(self, leased_job: LeasedJob, devices: Devices) -> None:
        """A card that the driver has confirmed is locked by its UUID too, which any node or server would agree on."""
        self.leased_job = leased_job
        self.tag = tag_of(leased_job.granted)
        cards = [*_booked_cards(leased_job.granted), *(devices.uuids if devices.confirmed else ())]
        self.lock = CardLock(self.tag.holder, cards, _share(leased_job.granted))
        self._orphaned: dict[ProcessTag, dict[str, int]] = {}

    def acquire(self) -> bool:
        """Take the cards. Return False if the job loses them first."""
        leased_job = self.leased_job
        began = time.monotonic()
        reported: list[int] | None = None
        while leased_job.as_granted:
            blockers = self._try_to_take()
            if not blockers and reported is None:
                return True
            job_ids = sorted(blocker.job_id for blocker in blockers if blocker.job_id)
            if blockers and job_ids != reported:
                names = " and ".join(map(str, blockers))
                tell(f"Job {leased_job.job['id']} is held back until {names} has left its cards.")
                reported = job_ids
            # The command starts only once the server has heard, since the job may have ended meanwhile.
            if (
                leased_job.heartbeat(held_back_by=job_ids if blockers else None)
                and not blockers
                and leased_job.as_granted
            ):
                tell("Its cards are clear.")
                return True
            self.lock.release()
            if not leased_job.body["queue"] and time.monotonic() - began > NO_QUEUE_TIMEOUT:
                raise Failure("Its cards are still in use, and --no-queue was given. The command was not run.")
            time.sleep(leased_job.poll_delay(began))
        self.lock.close()
        if reported is not None and leased_job.job["state"] == "expired":
            leased_job.submit_again(leased_job.end_reason())
        return False

    def _try_to_take(self) -> list[Blocker]:
        """Take all the cards and return nothing, or take none and return the commands that are in the way."""
        while not (blockers := self._blockers()):
            self.lock.take()
            if not self._blockers():
                break
            self.lock.release()
            time.sleep(random.uniform(0, 0.1))
        return blockers

    def _blockers(self) -> list[Blocker]:
        """Return the commands in the way. Locks are read before tags, so one that loses its lock is still seen."""
        shares = {card: self.lock.shares(card) for card in self.lock.cards}
        living = self.lock.living_holders()
        tagged = tagged_processes()
        for tag in tagged:
            if tag.holder not in living:
                for card, share in self._shares_of_orphans(tag).items():
                    if card in shares:
                        shares[card][tag.holder] = share
        holders = set().union(*map(self.lock.overfilling, shares.values()))
        named = {tag.holder: Blocker(tag.job_id, processes) for tag, processes in tagged.items()}
        return [named.get(holder, Blocker(None, [])) for holder in sorted(holders)]

    def _shares_of_orphans(self, tag: ProcessTag) -> dict[str, int]:
        """Ask the server which cards these processes had. Until it answers, they may have had any."""
        if tag not in self._orphaned:
            self._orphaned[tag] = {}
            try:
                job = self.leased_job.api.job(tag.job_id)
            except NotFound:
                return {}
            except Unreachable:
                del self._orphaned[tag]
                return dict.fromkeys(self.lock.cards, units.CARD)
            if tag_of(job) == tag:
                self._orphaned[tag] = dict.fromkeys(_booked_cards(job), _share(job))
        return self._orphaned[tag]


def tagged_processes() -> dict[ProcessTag, list[psutil.Process]]:
    """Return this machine's tagged processes, which any user can find even after their lock has gone.

    It looks again for new ones, since a parent may fork and exit.
    """
    found = defaultdict(list)
    seen: set[int] = set()
    for _ in range(MAX_PASSES):
        if not (new := set(psutil.pids()) - seen):
            break
        seen |= new
        for pid in sorted(new):
            with suppress(OSError, psutil.Error):
                if (tag := ProcessTag.of(pid)) and process_tree.is_alive(process := psutil.Process(pid)):
                    found[tag].append(process)
    return dict(found)
