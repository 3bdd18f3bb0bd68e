"""Works out what policies would do if saved: their warnings, the nodes they cover, and the jobs they would change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache, cached_property

import numpy as np

from headroom.common.names import Names
from headroom.common.units import title
from headroom.core.consequences import ProposedChange
from jobs import fleet_cache, rows
from jobs.consequences.comparison import Comparison, submitters
from jobs.consequences.promises import broken_promises
from jobs.mirrored.requests import PREVIEWED, commonest_live_jobs, nodes_for, with_groups
from jobs.models import Job
from jobs.scheduler import Column, Decision, Fleet, Mask, PolicyIndex, ResourceRequest, Verdict, feasibility_of
from jobs.scheduler.reports.card_models import key_of
from jobs.scheduler.reports.class_limits import same_size_classes
from jobs.scheduler.reports.node_limits import NodeLimits, node_limits
from nodes.records import NodeSpec
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.messages import message
from policies.rules.node_classes import NodeClass, classify
from policies.rules.policy import ENFORCE, WARN, Ruleset
from policies.rules.reasons import Code, Reason
from policies.rules.review import PolicyFinding, common_subject, review, review_exception
from policies.rules.sentences import listing
from policies.rules.unbound import Coverage, left_unbound, without_exceptions

RECENT_JOBS = 1000
RECENT_DAYS = 30
MAX_REASONS = 3


@dataclass(frozen=True)
class ExampleJob:
    job: Job
    others: int
    """This many more jobs of that user asked for the same."""
    reasons: list[str]


@dataclass(frozen=True)
class ChangedJobs:
    """This counts the jobs whose verdict changes one way, and shows the commonest requests among them."""

    count: int
    examples: list[ExampleJob]

    @property
    def unshown(self) -> int:
        return self.count - sum(1 + example.others for example in self.examples)


@dataclass(frozen=True)
class VerdictChanges:
    jobs_checked: int
    newly_refused: ChangedJobs
    newly_allowed: ChangedJobs


class RepresentativeFleet(Fleet):
    """This fleet has one example of each node class, which stands for the whole class."""

    def __init__(self, classes: Sequence[NodeClass], now: float) -> None:
        super().__init__(now)
        self.class_sizes = {node_class.example.id: node_class.count for node_class in classes}
        for node_class in classes:
            self.set_node(node_class.example)

    def shape_counts(self, nodes: Mask) -> Column:
        """Count the nodes that the examples stand for, since a percentage is a share of the real fleet."""
        sizes = [self.class_sizes[self.nodes[row].spec.id] for row in nodes.nonzero()[0].tolist()]
        return np.bincount(self.columns["shape"][nodes].repeat(sizes))


class Preview:
    """A preview has the drafts in place of their namesakes. It works on a copy of the fleet, so it holds nobody up."""

    def __init__(self, *, documents: Sequence[PolicyDocument], now: datetime) -> None:
        self.now = now
        self._documents = documents
        self._submitters = cache(submitters)
        self.drafts = {document["name"]: Ruleset.read(document) for document in documents}
        with fleet_cache.reading(now) as fleet:
            self.nodes = [node.spec for node in fleet.nodes.values()]
            self._saved = fleet.policies.written
            self._groups = fleet.policies.groups
            self._has_promises = bool(fleet.promises)
            self._origins = fleet.origins
        for saved in self._saved:
            if saved.mirrored and saved.name in self.drafts:
                self.drafts[saved.name] = replace(self.drafts[saved.name], mirrored=True)
        self._others = [other for other in self._saved if other.name not in self.drafts]

    def node_names(self, *names: str) -> list[str]:
        """Return the names of the nodes that any of these drafts covers."""
        covered = {node_class for name in names for node_class in self._covered_by(name)}
        return sorted(node.name for node_class in covered for node in node_class.nodes)

    def warnings(self, name: str) -> list[PolicyFinding]:
        """Review a draft as if it were on, beside the other policies as they are."""
        now = self.now.timestamp()
        in_force = sorted((other for other in self._beside(name) if other.in_force(now)), key=lambda other: other.name)
        classes = self._covered_by(name)
        findings = review(self.drafts[name], classes, in_force, now)
        if classes and not any(finding.code in ("illegal_sku", "unsatisfiable") for finding in findings):
            findings += self._refused_skus(name)
        findings += self._broken_bookings(name)
        return [*findings, *review_exception(self.drafts[name], self._beside(name), now), *self._unbound(name)]

    def _broken_bookings(self, name: str) -> list[PolicyFinding]:
        """Name the jobs booked ahead that a draft would move or leave without a node, unless it is saved as it is."""
        draft = next(document for document in self._documents if document["name"] == name)
        if not self._has_promises or Policy.objects.filter(name=name, document=draft).exists():
            return []
        change = ProposedChange(saved=[Policy(name=name, document=draft)])
        found = broken_promises(Comparison(change, self.now.timestamp()))
        return [PolicyFinding(each.code, each.message) for each in found]

    def _unbound(self, name: str) -> Iterator[PolicyFinding]:
        """Say who has no limits at all because a draft excepts or drops them, has ended, or will end."""
        now = self.now.timestamp()
        draft = self.drafts[name]
        saved = [other for other in self._saved if other.name == name]
        excepts = draft.exempt.users or draft.exempt.groups
        if not (
            excepts or draft.valid_until or any(_coverage_fields(other) != _coverage_fields(draft) for other in saved)
        ):
            return
        rulesets = [draft, *self._beside(name)]
        today = Coverage.at(now, rulesets, self._submitters())
        widest = Coverage.at(now, [*saved, without_exceptions(draft)], self._submitters())
        if who := left_unbound(widest, today, self.nodes):
            lapsed = draft.valid_until is not None and draft.valid_until < now
            lead = "Since it ended" if lapsed else "As it stands"
            yield PolicyFinding("unbound", f"{lead}, no enforced policy limits {who}.")
        if draft.valid_until and draft in today.rulesets:
            own = Coverage.at(now, [draft], self._submitters())
            if who := left_unbound(own, Coverage.at(draft.valid_until + 1, rulesets, self._submitters()), self.nodes):
                yield PolicyFinding("unbound_later", f"When it ends, no enforced policy will limit {who}.")

    def _refused_skus(self, name: str) -> Iterator[PolicyFinding]:
        """Ask for each of a draft's SKUs on its idle nodes, as a job that it applies to."""
        draft = _turned_on(self.drafts[name])
        if not draft.skus or (subject := common_subject(draft, draft)) is None:
            return
        fleet = self._with_enforced(draft)
        among = frozenset(node_class.example.id for node_class in self._covered_by(name))
        request = ResourceRequest(subject.user, app=subject.app, tier=subject.tier, groups=subject.groups, among=among)
        for sku in draft.skus:
            decision = Decision(fleet, replace(request, sku=sku), mirrors=True)
            if decision.verdict == Verdict.REFUSED and (why := _why_no_node(decision.reasons)):
                yield PolicyFinding("unusable_sku", f"No node can take SKU “{sku}”. {why}")

    def _with_enforced(self, draft: Ruleset) -> RepresentativeFleet:
        self._fleet_by_policy.set_policies([draft, *self._beside(draft.name)], self._groups)
        return self._fleet_by_policy

    def example_limits(self, name: str, most: int = 8) -> list[tuple[NodeSpec, int, NodeLimits]]:
        """Return an example node, the count and the limits of each of the largest node classes that a draft covers.

        The limits are those of a job that the draft applies to, with the draft enforced and beside the other policies.
        """
        draft = _turned_on(self.drafts[name])
        if (subject := common_subject(draft, draft)) is None:
            return []
        fleet = self._with_enforced(draft)
        examples = [
            (alike.example, sum(fleet.class_sizes[node.id] for node in alike.nodes))
            for alike in same_size_classes(fleet, subject)
            if draft.covers_node(alike.example)
        ]
        examples.sort(key=lambda example: (-example[1], example[0].name))
        return [(node, count, node_limits(fleet, node, subject)) for node, count in examples[:most]]

    def replay(self, *, examples: int = 0, enforced: bool = False) -> VerdictChanges:
        """Decide each recent job twice, on today's nodes when idle. With `enforced`, drafts that warn refuse."""
        drafts = [
            replace(draft, mode=ENFORCE) if enforced and draft.mode == WARN else draft for draft in self.drafts.values()
        ]
        proposed = [*self._others, *drafts]
        possible = self._possible(proposed)
        refused = self._changed(self._possible_now - possible, proposed, examples)
        return VerdictChanges(
            sum(self._job_counts.values()), refused, self._changed(possible - self._possible_now, self._saved, examples)
        )

    def _covered_by(self, name: str) -> list[NodeClass]:
        return [node_class for node_class in self._classes if self.drafts[name].covers_node(node_class.example)]

    def _beside(self, name: str) -> list[Ruleset]:
        return [other for other in (*self._others, *self.drafts.values()) if other.name != name]

    def _possible(self, rulesets: Sequence[Ruleset]) -> set[ResourceRequest]:
        self._fleet_for_jobs.set_policies(rulesets, self._groups)
        return {
            request
            for request in set(self._recent_jobs.values())
            if feasibility_of(self._fleet_for_jobs, request, mirrors=request.among is not None).possible
        }

    def _changed(self, requests: set[ResourceRequest], refusing: Sequence[Ruleset], examples: int) -> ChangedJobs:
        same: dict[tuple, list[Job]] = {}
        for job, request in self._recent_jobs.items():
            if request in requests:
                same.setdefault((request.user, request.stated, request.sku), []).append(job)
        self._fleet_for_jobs.set_policies(refusing, self._groups)
        counted = [(jobs[0], sum(self._job_counts[job] for job in jobs)) for jobs in same.values()]
        commonest = sorted(counted, key=lambda alike: alike[1], reverse=True)[:examples]
        shown = [ExampleJob(job, count - 1, self._why_refused(self._recent_jobs[job])) for job, count in commonest]
        return ChangedJobs(sum(count for _, count in counted), shown)

    def _why_refused(self, request: ResourceRequest) -> list[str]:
        """Return the drafts' reasons, or else other policies'. Reasons about nodes would count only the examples."""
        decision = Decision(self._fleet_for_jobs, request, mirrors=request.among is not None)
        reasons = [reason for reason in decision.reasons if reason.lasting]
        own = [reason for reason in reasons if reason.policy in self.drafts]
        return [message(reason) for reason in own or reasons if reason.policy or reason.code == Code.NOT_A_SKU]

    @cached_property
    def _possible_now(self) -> set[ResourceRequest]:
        return self._possible(self._saved)

    @cached_property
    def _job_counts(self) -> dict[Job, int]:
        """Return the jobs to decide, each with the number that it stands for. Other systems' live jobs are many."""
        jobs = Job.objects.select_related("user")
        since = self.now - timedelta(days=RECENT_DAYS)
        counts = {job: 1 for job in jobs.filter(origin="")[:RECENT_JOBS] if job.submitted_at >= since}
        if self._origins:
            ended = PREVIEWED.select_related("user").filter(ended_at__gte=since).order_by("-ended_at")
            counts |= dict.fromkeys(ended[:RECENT_JOBS], 1) | commonest_live_jobs(RECENT_JOBS)
        return counts

    @cached_property
    def _requests(self) -> dict[Job, ResourceRequest]:
        return {job: rows.request_of(job, job.user.username) for job in self._job_counts}

    @cached_property
    def _recent_jobs(self) -> dict[Job, ResourceRequest]:
        """Return each job's request. One that another system runs is decided on that system's nodes."""
        examples = [node.spec for node in self._fleet_for_jobs.nodes.values()]
        among = {origin: nodes_for(origin, examples) for origin in self._origins}
        return {
            job: with_groups(replace(request, among=among.get(job.origin)), job, self._groups)
            if job.origin
            else request
            for job, request in self._requests.items()
        }

    @cached_property
    def _fleet_by_policy(self) -> RepresentativeFleet:
        return RepresentativeFleet(self._classes, self.now.timestamp())

    @cached_property
    def _fleet_for_jobs(self) -> RepresentativeFleet:
        """Divide the classes further, since the recent jobs tell nodes apart by name and label too."""
        names = Names(request.node for request in self._requests.values())
        label_keys = {key for request in self._requests.values() for key, _ in request.labels}
        nodes = [(node_class, node) for node_class in self._classes for node in node_class.nodes]
        keys = ((alike, node.name in names and node.name, *map(node.labels.get, label_keys)) for alike, node in nodes)
        return RepresentativeFleet(classify((node for _, node in nodes), keys), self.now.timestamp())

    @cached_property
    def _classes(self) -> list[NodeClass]:
        """Divide the nodes by size, and by the scopes of all saved policies and drafts, in force or not."""
        index = PolicyIndex([_turned_on(ruleset) for ruleset in (*self._saved, *self.drafts.values())], {}, 0)
        nodes = sorted(self.nodes, key=lambda node: node.name)
        keys = (
            (
                index.policy_group_of(node),
                node.mirrored,
                node.takes_pods,
                *node.allocatable.items(),
                None,
                *node.capacity.items(),
                *sorted(map(key_of, node.card_types.values())),
            )
            for node in nodes
        )
        return classify(nodes, keys)


def _why_no_node(reasons: Sequence[Reason]) -> str:
    """Say what refuses a request for its size, without the numbers of nodes, which count only the examples."""
    lasting = [reason for reason in reasons if reason.lasting]
    short = dict.fromkeys(title(reason.resource or "") for reason in lasting if reason.code == Code.EXCEEDS_NODE)
    sentences = [f"The nodes have too little {listing(short, 'or')}."] if short else []
    sentences += [f"{message(reason)[:-1]} ({reason.policy})." for reason in lasting if reason.policy]
    return " ".join(sentences[:MAX_REASONS])


def _coverage_fields(ruleset: Ruleset) -> tuple:
    return ruleset.mode, ruleset.valid_until, ruleset.applies_to, ruleset.exempt, ruleset.restricts


def _turned_on(ruleset: Ruleset) -> Ruleset:
    return replace(ruleset, mode=ENFORCE, valid_until=None)
