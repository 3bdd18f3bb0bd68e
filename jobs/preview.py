"""What policies would do if they were saved: their warnings, the nodes they touch, and the jobs they would change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from jobs import rows, snapshot
from jobs.answers import Replies, reason_replies
from jobs.engine.allowance import Allowance, alike, allowance
from jobs.engine.fleet import Fleet
from jobs.engine.plan import plan
from jobs.engine.rulebook import Rulebook
from jobs.engine.verdict import Judgement
from jobs.models import Job
from nodes.records import Host
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.review import Finding, Kin, review, witness

RECENT_JOBS = 1000
RECENT_DAYS = 30


@dataclass(frozen=True)
class Change:
    job: Job
    reasons: Replies
    """Why it is refused: with the drafts if newly refused, without them if newly allowed."""


@dataclass(frozen=True)
class Replay:
    jobs_checked: int
    newly_refused: list[Change]
    newly_allowed: list[Change]


class Preview:
    """The drafts replace their namesakes. It works on a copy of the fleet, so it holds nobody up."""

    def __init__(self, *, documents: Sequence[dict[str, Any]], now: datetime) -> None:
        self.now = now
        self.drafts = {document["name"]: Ruleset.read(document) for document in documents}
        with snapshot.reading(now) as fleet:
            self._hosts = [site.host for site in fleet.sites.values()]
            self._saved, self._groups = fleet.rules.written, fleet.rules.groups
        self._proposed = [*(each for each in self._saved if each.name not in self.drafts), *self.drafts.values()]

    def nodes(self, name: str) -> list[Host]:
        """The nodes that a draft covers, by name."""
        return sorted(filter(self.drafts[name].covers_host, self._hosts), key=lambda host: host.name)

    def warnings(self, name: str) -> list[Finding]:
        """A draft is reviewed as if it were on, beside the other policies as they are."""
        draft = self.drafts[name]
        in_force = {each.name for each in self._proposed if each.in_force(self.now.timestamp())} - {name}
        fleet = [
            Kin(kin.host, kin.count, tuple(each for each in kin.rulesets if each.name in in_force))
            for kin in self._kin
            if any(each.name == name for each in kin.rulesets)
        ]
        return review(draft, fleet, self.now.timestamp())

    def allowances(self, name: str, most: int = 8) -> list[tuple[Host, int, Allowance]]:
        """For the commonest kinds of node that a draft covers: one of them, how many there are, and what a job that
        the draft applies to could ask for there, with the draft enforced and beside the other policies.
        """
        draft = replace(self.drafts[name], mode=ENFORCE, valid_until=None)
        fleet, subject = self._idle, witness(draft, draft)
        fleet.set_rules([draft, *(each for each in self._proposed if each.name != name)], self._groups)
        groups = [group for group in alike(fleet, subject) if fleet.covered(draft)[group[0]]] if subject else []
        sites = [(fleet.sites[group[0]], len(group)) for group in groups[:most]]
        return [(site.host, count, allowance(fleet, site, subject)) for site, count in sites if subject]

    def replay(self, explained: int = 20) -> Replay:
        """Judges each recent job twice, on today's nodes when idle. Only the first few changes carry reasons."""
        recent = Job.objects.select_related("user")[:RECENT_JOBS]
        jobs = [job for job in recent if job.submitted_at >= self.now - timedelta(days=RECENT_DAYS)]
        requests = {job: rows.request_of(job, job.user.username) for job in jobs}
        possible = []
        for rulesets in (self._saved, self._proposed) if jobs else ():
            self._idle.set_rules(rulesets, self._groups)
            possible.append({each: plan(self._idle, each).possible for each in set(requests.values())})
        changed = [job for job in jobs if possible[0][requests[job]] != possible[1][requests[job]]]

        def changes(rulesets: Sequence[Ruleset], *, now_possible: bool) -> list[Change]:
            chosen = [job for job in changed if possible[1][requests[job]] == now_possible]
            if chosen:
                self._idle.set_rules(rulesets, self._groups)
            reasons = (Judgement(self._idle, requests[job]).reasons for job in chosen[:explained])
            shown = [reason_replies(reason for reason in each if reason.lasting) for each in reasons]
            return [Change(job, shown[index] if index < explained else []) for index, job in enumerate(chosen)]

        return Replay(len(jobs), changes(self._proposed, now_possible=False), changes(self._saved, now_possible=True))

    @cached_property
    def _idle(self) -> Fleet:
        fleet = Fleet(self.now.timestamp())
        for host in self._hosts:
            fleet.set_host(host)
        return fleet

    @cached_property
    def _kin(self) -> list[Kin]:
        """By the scopes of all policies, whether they are in force or not."""
        originals = {each.name: each for each in self._proposed}
        book = Rulebook([replace(each, mode=ENFORCE, valid_until=None) for each in self._proposed], {}, 0)
        groups: dict[tuple, list[Host]] = {}
        for host in sorted(self._hosts, key=lambda host: host.name):
            groups.setdefault((book.kind_of(host), *host.allocatable.items()), []).append(host)
        kinds = [tuple(originals[each.name] for each in kind.rulesets) for kind in book.kinds]
        return [Kin(hosts[0], len(hosts), kinds[key[0]]) for key, hosts in groups.items()]
