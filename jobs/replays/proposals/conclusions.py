"""Says in plain words what a proposal found."""

from collections.abc import Mapping, Sequence
from typing import Any

from headroom.common.units import CPU, GPU
from jobs.replays.proposals.diagnosis import HELD, STRANDED, Diagnosis
from jobs.replays.proposals.evidence import LEAST_SECONDS, CandidateVerdict
from jobs.replays.records import History
from nodes.records import NodeSpec
from policies.rules.document import PolicyDocument
from policies.rules.node_size import NO_SIZE, NodeSize
from policies.rules.policy import Ruleset
from policies.rules.sentences import about_hours, counted, listing, utc

CAUSES = {
    GPU: "the GPUs that a job could use were taken, which only more cards can change",
    CPU: "the CPUs that a job could use were taken, which only more servers can change",
    HELD: "a node had room, but a policy, a job's choice of cards or an earlier job's reservation kept the job off it",
    STRANDED: "free GPUs or CPUs lacked the CPU, RAM or disk to go with them",
}
FAILURES = {
    CandidateVerdict.REFUSES: "would refuse jobs",
    CandidateVerdict.STARVES: "would leave somebody far behind",
    CandidateVerdict.NOISE: "gained no more than chance might",
    CandidateVerdict.NO_GAIN: "saved too little",
}


def in_words(policies: Sequence[PolicyDocument], fleet: Sequence[NodeSpec]) -> list[str]:
    """Return each policy's rules and then its scope. Where its nodes are of one size, the rules give amounts."""
    sentences = []
    for ruleset in map(Ruleset.read, policies):
        sizes = {NodeSize.of(node.allocatable, ruleset.sized_by) for node in fleet if ruleset.covers_node(node)}
        sentences += [*ruleset.sentences(sizes.pop() if len(sizes) == 1 else NO_SIZE), ruleset.scope_sentence()]
    return sentences


def too_short(history: History, least: int) -> str:
    times = [job.submitted_at for job in history.jobs if history.counts(job)] or [history.start, history.end]
    return (
        "There is too little history to tell. Limits are chosen on the first two thirds of the period and tested on "
        f"the last, and each part needs {least} jobs. Choose a period that the jobs fill: these were submitted from "
        f"{utc(times[0])} to {utc(times[-1])}."
    )


def nothing_helps(diagnosis: Diagnosis, verdicts: Sequence[CandidateVerdict]) -> str:
    if diagnosis.waited < LEAST_SECONDS:
        return "No limit is needed: with today's nodes and policies, jobs hardly waited in the first two thirds."
    cause = max(diagnosis.causes, key=diagnosis.causes.__getitem__)
    text = f"No limit helps. For {diagnosis.causes[cause] / diagnosis.waited:.0%} of the waiting, {CAUSES[cause]}."
    failures = [f"{verdicts.count(verdict)} {words}" for verdict, words in FAILURES.items() if verdict in verdicts]
    return f"{text} Of {counted(len(verdicts), 'candidate')} tried, {listing(failures)}." if verdicts else text


def did_not_hold(reason: str) -> str:
    return f"No limit is offered. One helped in the first two thirds of the period, but not in the last. {reason}"


def offered(gain: Mapping[str, Any]) -> str:
    text = (
        f"In the last third of the period, which played no part in choosing them, these limits save "
        f"{about_hours(gain['saved_hours'])}, or {gain['share']:.0%} of the waiting, and refuse no job."
    )
    if gain["resized"]:
        longer = f", which adds {about_hours(gain['longer_hours'])} of running that the saving allows for"
        text += f" They resize {counted(gain['resized'], 'job')}{longer if gain['longer_hours'] else ''}."
    if not gain["payers"]:
        return f"{text} Nobody's jobs end later on average."
    worst = gain["payers"][0]
    delay = about_hours(worst["delay_mean"] / 3600)
    return f"{text} The jobs of {worst['user']} pay most, and end {delay} later on average."
