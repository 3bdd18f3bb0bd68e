"""Defines what a replay takes and gives. Times are Unix seconds, and amounts are whole units."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import TypedDict

from headroom.common.names import Names, fold
from headroom.common.units import CARD, GPU, Amounts
from jobs.scheduler import ResourceRequest
from nodes.records import NodeSpec
from policies.rules.document import PolicyDocument
from policies.rules.policy import Ruleset
from policies.rules.scope import Labels, Scope

Progress = Callable[[float], None]
"""This is told what share of the work is done. It may raise, to stop the work."""

OWN, PODS, MIRRORED = ("own", "pods", "mirrored")
"""Jobs and nodes are Headroom's own, a Kubernetes cluster's, or another mirrored system's."""


class Note(TypedDict):
    code: str
    message: str


def unwatched(_: float) -> None:
    """Ignore the progress."""


def part_of(progress: Progress, first: float, last: float) -> Progress:
    """Return the progress of a step that takes the whole from one share to another."""
    return lambda done: progress(first + (last - first) * done)


def system_of(node: NodeSpec) -> str:
    return OWN if not node.mirrored else PODS if node.takes_pods else MIRRORED


@dataclass(frozen=True, slots=True, eq=False)
class PastJob:
    """A job as it really went. One that never started holds its place in the queue, and is not counted."""

    id: int
    request: ResourceRequest
    amounts: Amounts
    """It had this over all its nodes."""
    submitted_at: float
    started_at: float | None
    ended_at: float
    node: str = ""
    slots: tuple[int, ...] = ()
    shares: tuple[tuple[str, Amounts], ...] = ()
    """A job on several nodes had these amounts on each, with the node's name if that is known."""
    peak: Amounts | None = None
    groups: tuple[str, ...] = ()
    """Its waits are reported under these."""
    system: str = ""
    """It runs only on this system's nodes. An imported job has none, and runs on any."""
    lingered: float = 0
    """It kept its room for this many seconds after its end, until the server learned of that."""

    @property
    def runtime(self) -> float:
        return 0 if self.started_at is None else self.ended_at - self.started_at

    @property
    def due_at(self) -> float:
        """Return the time from which it counts as waiting."""
        return self.request.start_at or self.submitted_at


@dataclass(frozen=True)
class History:
    """The jobs of a period, in order of arrival. Those that arrived earlier take room, and are not counted."""

    start: float
    end: float
    jobs: Sequence[PastJob]
    workload: Sequence[tuple[Amounts, Labels, int]] = ()
    """Placement had seen these requests, each with its job's id, before the replay opens."""
    notes: Sequence[Note] = ()
    opens_at: float | None = None
    """A replay opens at this earlier time, when nobody waited, and so comes to the period with its queue as it was."""

    def counts(self, job: PastJob) -> bool:
        return job.submitted_at >= self.start and job.started_at is not None

    def between(self, start: float, end: float) -> "History":
        """Return a part of the period."""
        opens_at = self.opens_at if start == self.start else None
        first = opens_at or start
        jobs = [
            job for job in self.jobs if job.submitted_at < end and (job.submitted_at >= first or job.ended_at > first)
        ]
        return replace(self, start=start, end=end, jobs=jobs, opens_at=opens_at)


@dataclass(frozen=True)
class Scenario:
    """The nodes and policies that jobs are played on. Each method returns another scenario."""

    nodes: tuple[NodeSpec, ...]
    policies: tuple[Ruleset, ...] = ()
    groups: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Each user is in these groups."""

    def with_policies(self, documents: Iterable[PolicyDocument]) -> "Scenario":
        """Put each validated document in the place of its namesake."""
        drafts = [Ruleset.read(document) for document in documents]
        kept = self.without_policies(draft.name for draft in drafts).policies
        return replace(self, policies=(*kept, *drafts))

    def without_policies(self, names: Iterable[str]) -> "Scenario":
        dropped = Names(names)
        return replace(self, policies=tuple(policy for policy in self.policies if policy.name not in dropped))

    def with_copies(self, like: str, count: int = 1) -> "Scenario":
        """Add nodes like one. The policies that name it name them too."""
        original = next(node for node in self.nodes if fold(node.name) == fold(like))
        first = 1 + max(node.id for node in self.nodes)
        copies = [replace(original, id=pk, name=f"{original.name}+{pk}") for pk in range(first, first + count)]

        def widened(scope: Scope) -> Scope:
            names = Names([*scope.nodes, *(copy.name for copy in copies)])
            return replace(scope, nodes=names) if original.name in scope.nodes else scope

        policies = (
            replace(each, applies_to=widened(each.applies_to), exempt=widened(each.exempt)) for each in self.policies
        )
        return replace(self, nodes=(*self.nodes, *copies), policies=tuple(policies))

    def without_nodes(self, names: Iterable[str]) -> "Scenario":
        dropped = Names(names)
        return replace(self, nodes=tuple(node for node in self.nodes if node.name not in dropped))


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of a job. One on several nodes starts when its last share does, and `node_id` is its first's."""

    job: PastJob
    started_at: float = inf
    ended_at: float = inf
    amounts: Amounts = field(default_factory=dict)
    node_id: int | None = None
    slots: tuple[int, ...] = ()
    resized: bool = False

    @property
    def refused(self) -> bool:
        """Return whether it never ran."""
        return self.node_id is None

    @property
    def wait(self) -> float:
        return max(0, self.started_at - self.job.due_at)

    @property
    def gpu_hours(self) -> float:
        return 0 if self.refused else self.amounts.get(GPU, 0) / CARD * (self.ended_at - self.started_at) / 3600


@dataclass(frozen=True)
class Playback:
    history: History
    outcomes: Sequence[Outcome]
    """There is one for each job that counts, in order of arrival."""
    stranded: Sequence[tuple[float, float, float]]
    """Each entry is a span's start and end, and how many cards were stranded during it."""
    earlier: Sequence[Outcome] = ()
    """These are of the jobs from before the period, which take room and are not counted."""

    @property
    def stranded_gpu_hours(self) -> float:
        return sum((end - start) * cards for start, end, cards in self.stranded) / 3600
