"""Chooses policies on the first two thirds of a period, and offers them if they hold up on the last."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

from jobs.replays.comparison import compare
from jobs.replays.node_kinds import node_kinds
from jobs.replays.player import play
from jobs.replays.proposals import conclusions
from jobs.replays.proposals.diagnosis import STRANDED, Diagnosis, diagnose
from jobs.replays.proposals.evidence import LEAST_SECONDS, LEAST_SHARE, CandidateVerdict, Evidence
from jobs.replays.proposals.remedies import CandidateRules, Remedy, documents, remedies_for
from jobs.replays.records import History, Playback, Progress, Scenario, part_of, unwatched
from jobs.replays.scenarios import ON_MIRRORS, covers_mirrors
from jobs.replays.summary import figures
from jobs.scheduler import DAY
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.node_classes import NodeClass
from policies.rules.policy import Ruleset
from policies.rules.review import review

MAX_TRIALS = 12
FINAL_TRIALS = 3
"""This many of the trials are kept for combining and simplifying the best of the others."""
TRIED_ALONE = 3
"""This many of the worst shortages have rules tried for them alone."""
MIN_JOBS = 5
"""Each part of the period must have this many."""
FILLED = 0.75
"""A period is taken whole if its jobs span this share of it."""
NEARLY = 0.9
"""A simpler candidate is preferred if it saves this share of what the best does."""
STEADY_TO_CHOOSE = 1.4
STEADY_TO_HOLD = 0.99
"""Gains that nothing offsets reach these on two days of the first two thirds, and on one of the last."""
CONTRADICTIONS = {"unsatisfiable", "clash", "too_small", "no_gpu_jobs"}


@dataclass
class Trial:
    candidate: CandidateRules
    policies: list[PolicyDocument]
    verdict: CandidateVerdict
    reason: str
    figures: dict[str, Any]

    @property
    def saved(self) -> float:
        return self.figures["saved_hours"]

    @property
    def complexity(self) -> tuple[int, int, int]:
        """Return how many rules it has, on how many nodes, and how many jobs it resizes."""
        rules = sum(len(Ruleset.read(document).rules) for document in self.policies)
        return rules, sum(kind.count for kind in _kinds_in(self.candidate)), self.figures["resized"]

    def rules_out(self, candidate: CandidateRules) -> bool:
        """Return whether a candidate is this one, or only a stricter form of one that did harm."""
        harmful = self.saved < 0 or self.verdict in (CandidateVerdict.REFUSES, CandidateVerdict.STARVES)
        if not harmful or len(candidate) != len(self.candidate):
            return candidate == self.candidate
        return all(
            any(kind is where and remedy.as_strict_as(tried) for kind, remedy in candidate)
            for where, tried in self.candidate
        )


def work_out(history: History, today: Scenario, request: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """Return the result of a run of the kind "proposal"."""
    return propose(history, today, list(Policy.objects.values_list("name", flat=True)), progress)


def propose(
    history: History, today: Scenario, saved_names: Collection[str] = (), progress: Progress = unwatched
) -> dict[str, Any]:
    """Return a proposal. Its policies take neither a name in `saved_names` nor that of a policy in force."""
    history = _without_empty_days(history)
    split = history.start + (history.end - history.start) * 2 / 3
    first = history.between(history.start, split)
    last = history.between(split, history.end)
    baseline = play(last, today, part_of(progress, 0, 0.05))
    result: dict[str, Any] = {
        "policies": [],
        "gain": None,
        "candidates": [],
        "split_at": datetime.fromtimestamp(split, UTC).isoformat(),
    }
    if min(sum(map(part.counts, part.jobs)) for part in (first, last)) < MIN_JOBS:
        return compare(baseline, baseline) | result | {"conclusion": conclusions.too_short(history, MIN_JOBS)}

    search = Search(first, today, saved_names, part_of(progress, 0.05, 0.95))
    chosen = search.run()
    scenario = baseline
    if chosen is None:
        conclusion = conclusions.nothing_helps(search.diagnosis, [trial.verdict for trial in search.trials])
    else:
        # Only one candidate ever sees the last third. Trying the next best there would make it part of the choice.
        playback = play(last, today.with_policies(chosen.policies), part_of(progress, 0.95, 1))
        evidence = Evidence.of(baseline, playback, search.kinds)
        verdict, reason = evidence.judge(steady=evidence.steadiness(history.start, search.step) >= STEADY_TO_HOLD)
        if verdict == CandidateVerdict.HELPS:
            scenario = playback
            chosen.verdict = CandidateVerdict.OFFERED
            result |= {"policies": chosen.policies, "gain": evidence.as_result()}
            conclusion = conclusions.offered(evidence.as_result())
            conclusion += f" {ON_MIRRORS}" if covers_mirrors(chosen.policies, today) else ""
        else:
            chosen.verdict = CandidateVerdict.DID_NOT_HOLD
            chosen.reason = f"It failed on the last third. {reason}"
            conclusion = conclusions.did_not_hold(reason)
    result["candidates"] = [
        trial.figures
        | {"policies": trial.policies, "sentences": conclusions.in_words(trial.policies, today.nodes)}
        | {"verdict": trial.verdict.value, "reason": trial.reason}
        for trial in search.trials
    ]
    return compare(baseline, scenario) | result | {"conclusion": conclusion}


def _without_empty_days(history: History) -> History:
    """Leave out the days before the first job and after the last, if so many would skew the thirds."""
    days = [(job.submitted_at - history.start) // DAY for job in history.jobs if history.counts(job)]
    start = history.start + min(days, default=0) * DAY
    end = min(history.end, history.start + (max(days, default=0) + 1) * DAY)
    return history.between(start, end) if end - start < FILLED * (history.end - history.start) else history


class Search:
    """A search plays the candidates that its baseline's diagnosis suggests, at most `MAX_TRIALS` of them."""

    def __init__(self, history: History, today: Scenario, saved_names: Collection[str], progress: Progress) -> None:
        self._today = today
        self._taken = [*saved_names, *(policy.name for policy in today.policies)]
        self._progress = progress
        self._baseline = play(history, today, self._progress_of(0))
        self.kinds = node_kinds(history, today)
        self.diagnosis = diagnose(self._baseline, self.kinds)
        self.trials: list[Trial] = []
        length = history.end - history.start
        self.step = DAY if length >= 2 * DAY else length / 8
        """A gain is weighed in steps of this many seconds."""

    def run(self) -> Trial | None:
        """Return the simplest candidate that helps nearly as much as the best, if any helps."""
        for candidate in _candidates(self.diagnosis, self._baseline):
            self._try(candidate, MAX_TRIALS - FINAL_TRIALS)
        self._try(self._best_of_each(), MAX_TRIALS)
        if choice := self._choice():
            for kind in sorted(_kinds_in(choice.candidate), key=self._short_for):
                kept = (self._choice() or choice).candidate
                self._try(frozenset(entry for entry in kept if entry[0] is not kind), MAX_TRIALS)
        return self._choice()

    def _short_for(self, kind: NodeClass) -> tuple[float, str]:
        return sum(each.seconds for each in self.diagnosis.shortages if each.kind is kind), kind.example.name

    def _helping(self) -> list[Trial]:
        return sorted(
            (trial for trial in self.trials if trial.verdict == CandidateVerdict.HELPS), key=lambda each: -each.saved
        )

    def _choice(self) -> Trial | None:
        helping = self._helping()
        near = (trial for trial in helping if trial.saved >= NEARLY * helping[0].saved)
        return min(near, key=lambda trial: trial.complexity, default=None)

    def _best_of_each(self) -> CandidateRules:
        """Return the best rules found for each resource on each kind of node, together."""
        best: dict[tuple[NodeClass, str], Remedy] = {}
        for trial in self._helping():
            best = {(kind, remedy.resource): remedy for kind, remedy in trial.candidate} | best
        return frozenset((kind, remedy) for (kind, _), remedy in best.items())

    def _try(self, candidate: CandidateRules, budget: int) -> None:
        if not candidate or len(self.trials) >= budget:
            return
        if any(trial.rules_out(candidate) for trial in self.trials):
            return
        policies = documents(candidate, self._today.nodes, self._taken)
        if any(map(self._contradicts, policies)):
            return
        history = self._baseline.history
        playback = play(history, self._today.with_policies(policies), self._progress_of(len(self.trials) + 1))
        evidence = Evidence.of(self._baseline, playback, self.kinds)
        verdict, reason = evidence.judge(steady=evidence.steadiness(history.start, self.step) >= STEADY_TO_CHOOSE)
        measured = evidence.as_result() | {
            "wait_mean": figures(playback.outcomes)["wait_mean"],
            "stranded_gpu_hours": round(playback.stranded_gpu_hours, 6),
        }
        self.trials.append(Trial(candidate, policies, verdict, reason, measured))

    def _contradicts(self, document: PolicyDocument) -> bool:
        ruleset = Ruleset.read(document)
        covered = [kind for kind in self.kinds if ruleset.covers_node(kind.example)]
        findings = review(ruleset, covered, self._today.policies, self._baseline.history.end)
        return any(finding.code in CONTRADICTIONS for finding in findings)

    def _progress_of(self, played: int) -> Progress:
        return part_of(self._progress, played / (MAX_TRIALS + 1), (played + 1) / (MAX_TRIALS + 1))


def _kinds_in(candidate: CandidateRules) -> set[NodeClass]:
    return {kind for kind, _ in candidate}


def _candidates(diagnosis: Diagnosis, baseline: Playback) -> Iterator[CandidateRules]:
    """Yield every shortage's likeliest rule, then every second likeliest, and so on.

    Each round begins with its rules together, since a rule on one kind of node may only move a job to the next kind,
    and a job may strand cards through two resources at once.
    """
    stranded = diagnosis.causes.get(STRANDED, 0)
    if stranded < max(LEAST_SECONDS, LEAST_SHARE * diagnosis.waited):
        return
    shortages = [shortage for shortage in diagnosis.shortages if shortage.seconds >= LEAST_SHARE * stranded]
    choices = [[(shortage.kind, remedy) for remedy in remedies_for(shortage, baseline)] for shortage in shortages]
    for number, row in enumerate(zip_longest(*choices)):
        entries = [entry for entry in row if entry]
        first = entries[0][1]
        alike = [entry for entry in entries if (entry[1].form, entry[1].per) == (first.form, first.per)]
        for resource in dict.fromkeys(remedy.resource for _, remedy in alike):
            yield frozenset(entry for entry in alike if entry[1].resource == resource)
        yield frozenset(alike)
        yield from (frozenset([entry]) for entry in entries[:TRIED_ALONE] if number == 0 or entry not in alike)
