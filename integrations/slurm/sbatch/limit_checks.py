"""Holds a job against Slurm's limits, each as a rule of the one evaluator."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from integrations.slurm.cluster import JOBS, WALL, Cluster, Tres
from integrations.slurm.limits import Limit, used_under
from integrations.slurm.policies import policy_name
from integrations.slurm.sbatch.allocation import NODE
from integrations.slurm.sbatch.findings import SlurmFinding
from integrations.slurm.wording import amount_words, limit_words
from policies.rules.kinds.bounds import Maximum, Minimum
from policies.rules.kinds.max_duration import MaxDuration
from policies.rules.reasons import Code, Reason
from policies.rules.rule import JobRequest


def broken_limits(
    cluster: Cluster, limits: Iterable[Limit], tres: Tres, seconds: int, *, array_tasks: int = 1
) -> Iterator[SlurmFinding]:
    """Yield a reason for each limit that a job breaks even when no other job runs, so that it can never start."""
    for limit in limits:
        asked = _asked(limit, tres, seconds, array_tasks)
        if asked is not None and (reason := _check(limit, asked)):
            gets = "has" if limit.tres == JOBS else "takes" if limit.tres != WALL else "asks for"
            words = f"{limit_words(limit)}, and this one {gets} {amount_words(limit, asked)}."
            yield SlurmFinding(reason.code, words, limit.tres, asked, limit.amount, policy_name(cluster, limit.holder))


def used_up_limits(
    cluster: Cluster,
    limits: Iterable[Limit],
    tres: Tres,
    *,
    user: str,
    account: str,
    nodes: Collection[str],
    array_tasks: int = 1,
) -> Iterator[SlurmFinding]:
    """Yield a reason for each limit of which other jobs leave too little for this one."""
    for limit in limits:
        if limit.adds_up and (asked := _asked(limit, tres, 0, array_tasks)):
            used = used_under(cluster, limit, user=user, account=account, nodes=nodes)
            if reason := _check(limit, asked, used):
                words = f"{limit_words(limit)}. Other jobs take {amount_words(limit, used)}"
                if "Submit" in limit.name:
                    words += ", so sbatch refuses this one until some of them end."
                else:
                    words += "." if limit.tres == JOBS else f", and this one needs {amount_words(limit, asked)}."
                policy = policy_name(cluster, limit.holder)
                yield SlurmFinding(reason.code, words, limit.tres, asked, limit.amount, policy, lasting=False)


def _asked(limit: Limit, tres: Mapping[str, int], seconds: int, array_tasks: int) -> int | None:
    """Return what a job counts for under a limit, or None if that depends on the use of past jobs."""
    if limit.name in ("MaxTRESMins", "MaxTRESMinsPerJob"):
        return tres.get(limit.tres, 0) * seconds // 60
    if "Mins" in limit.name or "Accrue" in limit.name or limit.name == "GrpWall":
        return None
    if limit.tres == WALL:
        return seconds
    if limit.tres == JOBS:
        return array_tasks if "Submit" in limit.name else 1
    # Slurm holds a job's mean against a limit per node.
    return tres.get(limit.tres, 0) // (tres.get(NODE, 1) if limit.name.endswith("PerNode") else 1)


def _check(limit: Limit, asked: int, used: int = 0) -> Reason | None:
    if limit.tres == WALL:
        return MaxDuration(None, limit.amount).check(JobRequest("", asked, {}))
    amounts = {limit.tres: asked}
    if limit.name.startswith("Min"):
        return Minimum(None, limit.tres, limit.amount).check(amounts)
    if not limit.adds_up:
        return Maximum(None, limit.tres, limit.amount).check(amounts)
    code = Code.QUOTA if limit.tres != JOBS else Code.QUEUE_FULL if "Submit" in limit.name else Code.JOB_LIMIT
    return Maximum(None, limit.tres, limit.amount - used, code).check(amounts)
