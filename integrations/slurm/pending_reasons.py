"""Says in plain words why a job is pending, and whether it can never start.

Slurm names only the first thing in a job's way, so its limits are checked here too. No sentence holds a figure that
changes from round to round, or every pending job would be written again each time.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from integrations.slurm.cluster import JOBS, WALL, Tres
from integrations.slurm.limits import Limit
from integrations.slurm.wording import limit_words, tres_words
from jobs.mirrored.reports import WAITS_IN_ORIGIN
from policies.rules.kinds.bounds import Maximum
from policies.rules.reasons import Code

NEVER = "So it will never start as it is."
NEVER_STARTS = {
    "AccountNotAllowed": "Its account may not use this partition.",
    "BadConstraints": "No node has all that it asks for.",
    "DeadLine": "It can no longer end before its deadline.",
    "DependencyNeverSatisfied": "A job that it depends on has ended in a way that rules it out.",
    "InvalidAccount": "Its account does not exist, or is not its user's.",
    "InvalidQOS": "Its QOS does not exist, or is not open to its user.",
    "MaxMemPerLimit": "It asks for more RAM per CPU or per node than the partition allows.",
    "PartitionConfig": "It asks for more than the partition's nodes have.",
    "PartitionTimeLimit": "Its time limit is longer than the partition allows.",
    "QOSNotAllowed": "Its QOS is not allowed in this partition.",
    "ReservationDeleted": "The reservation that it asked for has been deleted.",
}
WAITS = {
    "None": "Slurm has not looked at it yet.",
    "BeginTime": "The start time that it asked for has not come.",
    "Cleaning": "It was requeued, and its last run is being cleaned up.",
    "Dependency": "It waits for the jobs that it depends on.",
    "JobArrayTaskLimit": "As many tasks of its array are running as it allows at a time.",
    "JobHeldAdmin": "An administrator holds it, and has to release it.",
    "JobHeldUser": "Its user holds it. “scontrol release” lets it go on.",
    "JobHoldMaxRequeue": "It was requeued too often, and is held until it is released.",
    "Licenses": "The licenses that it needs are taken.",
    "NodeDown": "A node that it needs is down.",
    "PartitionDown": "Its partition is down.",
    "PartitionInactive": "Its partition is inactive.",
    "PartitionNodeLimit": "Its number of nodes is outside the partition's limits, or too few of them are up.",
    "Priority": "Jobs of higher priority are ahead of it.",
    "ReqNodeNotAvail": "Nodes that it needs are busy, reserved, draining or down.",
    "Reservation": "Its reservation has not begun, or has no room.",
    "Resources": "It is next in line, and waits for room on the nodes.",
    "Nodes required for job are DOWN": "Nodes that it needs are down, draining or kept for other partitions' jobs.",
    "launch failed requeued held": "It failed to launch, and is held until it is released.",
}
WAITS_FOR_ROOM = ("None", "Priority", "Resources", "ReqNodeNotAvail", "Nodes required for job are DOWN")
LIMIT_REASON = re.compile(r"(?P<holder>QOS|Assoc|(?=Max\w+PerAccount))(?P<scope>Grp|Max|Min)(?P<rest>\w+)")
TRES_IN_REASON = {"cpu": "cpu", "mem": "mem", "gres": "gres/", "node": "node", "wall": WALL, "billing": "billing"}


class PendingReason(NamedTuple):
    message: str
    never_starts: bool = False
    code: str = WAITS_IN_ORIGIN


def explain(slurm_reason: str, request: Tres, limits_by_partition: Sequence[Sequence[Limit]]) -> PendingReason:
    """Explain a job that asks for this, with its time limit under `WALL`, in any one of several partitions."""
    word = slurm_reason.partition(",")[0]
    says = "" if word == "None" else f" Slurm says: {word}."
    broken = [_broken_limits(request, limits) for limits in limits_by_partition]
    if broken and all(broken):
        causes = dict.fromkeys(sentence for sentences in broken for sentence in sentences)
        return PendingReason(f"{' '.join(causes)} {NEVER}{says}", never_starts=True)
    if word in NEVER_STARTS and (len(limits_by_partition) < 2 or not word.startswith("Partition")):
        return PendingReason(f"{NEVER_STARTS[word]} {NEVER}{says}", never_starts=True)
    if not (found := LIMIT_REASON.fullmatch(word)):
        return PendingReason(WAITS.get(word, "It waits.") + says)
    named = [limit for limits in limits_by_partition for limit in limits if _is_named(limit, found)]
    figures = "".join(dict.fromkeys(f" {limit_words(limit)}." for limit in named if limit.tres in request))
    whose = "association" if found["holder"] == "Assoc" else "QOS"
    if found["scope"] == "Min" or re.search(r"PerJob|PerNode", word):
        return PendingReason(f"It breaks a limit of its {whose}.{figures} {NEVER}{says}", never_starts=True)
    if re.search(r"(?<!Run)Min|Wall", found["rest"]):
        return PendingReason(f"The budget of its {whose} is used up.{figures}{says}")
    return PendingReason(f"It waits for other jobs under the same limit to end.{figures}{says}", code=Code.QUOTA.value)


def _broken_limits(request: Tres, limits: Sequence[Limit]) -> list[str]:
    """Return a sentence for each limit that the job breaks by itself, however it is spread over nodes."""
    return [
        f"{limit_words(limit)}, and it asks for {tres_words(limit.tres, request[limit.tres])}."
        for limit in limits
        if not re.search(r"Min|PerNode|GrpWall|Submit", limit.name)
        and Maximum(str(limit.holder), limit.tres, limit.amount).check(dict(request))
    ]


def _is_named(limit: Limit, reason: re.Match[str]) -> bool:
    """Return whether a reason such as QOSMaxGRESPerUser can be about this limit."""
    rest = reason["rest"]
    tres = next((tres for word, tres in TRES_IN_REASON.items() if rest.lower().startswith(word)), JOBS)
    return (
        limit.holder.kind in (("account", "user") if reason["holder"] == "Assoc" else ("qos",))
        and limit.name.startswith(reason["scope"])
        and limit.tres.startswith(tres)
        and all((part in limit.name[3:]) == (part in rest) for part in ("PerUser", "PerAccount", "Submit", "Min"))
        and ("PerNode" in limit.name) == ("PerNode" in rest)
        and limit.adds_up != (reason["scope"] == "Min" or bool(re.search(r"PerJob|PerNode", rest)))
    )
