"""Answers `check/` for a job script or for the flags of `sbatch`."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from headroom.accounts.access import AccessLevel, Caller
from headroom.common.units import bare, bare_all
from integrations.slurm.cluster import UNLIMITED, Cluster
from integrations.slurm.sbatch.findings import SlurmFinding
from integrations.slurm.sbatch.forecast import Forecaster, SlurmForecast
from integrations.slurm.sbatch.own_policies import PolicyJudge
from integrations.slurm.sbatch.request import BatchRequest
from integrations.slurm.sbatch.script import invalid, quoted, read, write
from integrations.slurm.sbatch.suggestions import suggest
from integrations.slurm.store import clusters, has_hook
from integrations.slurm.wording import amounts_of, resource_of, unit_of
from jobs.admission import owner_name
from jobs.answers import ReasonReply
from jobs.scheduler.records import Verdict
from jobs.specs import JobSpec
from policies.rules.reasons import Code
from policies.rules.sentences import listing, span

STALE_SECONDS = 300


def check(*, text: str, caller: Caller, user: str, now: datetime) -> dict[str, Any]:
    """Return the reply, with `resources` in whole units. Raise `Invalid` for options that cannot be read."""
    name = owner_name(caller, JobSpec(user=user))
    script = read(text)
    request = BatchRequest.read(script.options)
    cluster = _cluster(clusters(), request, name)
    notes = [SlurmFinding(Code.NOT_UNDERSTOOD, note) for note in script.notes]
    name = next((known for known in cluster.user_associations if known.casefold() == name.casefold()), name)
    own_name = not user and caller.may(AccessLevel.OPERATE)
    if cluster.associations and name not in cluster.user_associations and (own_name or not name):
        name = ""
        words = "This is the answer for anybody, without the limits of a Slurm user or account."
        notes.append(SlurmFinding(Code.NOT_UNDERSTOOD, words))
    hooked = has_hook(cluster)
    if plugins := sorted(cluster.flags("JobSubmitPlugins") - ({"lua"} if hooked else set())):
        words = f"The cluster's own JobSubmitPlugins ({listing(plugins)}) may change or refuse the job."
        notes.append(SlurmFinding(Code.NOT_UNDERSTOOD, words))
    forecaster = Forecaster(cluster, name, PolicyJudge(now, enforced=hooked))
    forecast = forecaster.forecast(request)
    fits = forecast.verdict == Verdict.FITS
    suggestions = suggest(forecaster, request, forecast) if forecast.verdict == Verdict.REFUSED else []
    nodes = [cluster.node_name(node) for node in forecast.allocation.shares] if fits else []
    problems = _doubts(cluster, now) if caller.may(AccessLevel.VIEW) else []
    return {
        "verdict": forecast.verdict,
        "resources": amounts_of(forecast.allocation.total),
        "duration": _duration(forecast),
        "node": nodes[0] if nodes else None,
        "fitting_nodes": len(forecast.nodes) if fits else 0,
        "estimated_start": None,
        "reasons": _replies(forecast.reasons),
        "warnings": _replies([*notes, *forecast.warnings, *problems]),
        "suggestions": [
            {"kind": kind, "resources": bare_all(amounts_of(outcome.allocation.total)), "sbatch": write(options)}
            | ({"duration": _duration(outcome)} if outcome.seconds != forecast.seconds and _duration(outcome) else {})
            for kind, options, outcome in suggestions
        ],
        "slurm": {
            "cluster": cluster.name,
            "partition": forecast.access.partition.name if forecast.access else "",
            "account": forecast.access.account if forecast.access else "",
            "qos": forecast.access.qos.name if forecast.access and forecast.access.qos else "",
            "node_count": forecast.allocation.total["node"],
            "nodes": nodes,
        },
    }


def _cluster(known: Mapping[str, Cluster], request: BatchRequest, user: str) -> Cluster:
    """Return the cluster that `-M` names, or else the only one that has the job's partitions and its user."""
    if not known:
        raise invalid("No Slurm cluster is mirrored here. Run `headroom agent --slurm` on one of its login nodes.")
    if name := request.options.get("clusters"):
        if found := [cluster for cluster in known.values() if cluster.name.casefold() == name.casefold()]:
            return found[0]
        raise invalid(f"--clusters cannot be {quoted(name)}. Name one of {listing(known, 'or')}.")
    fitting = [cluster for cluster in known.values() if cluster.partitions.keys() >= set(request.partitions)]
    fitting = [
        cluster for cluster in fitting if user in cluster.user_associations or not cluster.associations
    ] or fitting
    fitting = fitting or list(known.values())
    if len(fitting) > 1:
        raise invalid(f"Say which cluster this is for, with -M: {listing((each.name for each in fitting), 'or')}.")
    return fitting[0]


def _doubts(cluster: Cluster, now: datetime) -> list[SlurmFinding]:
    age = int(now.timestamp() - (cluster.read_at or 0)) // 60 * 60
    stale = [f"Cluster {cluster.name} was last read {span(age)} ago."] if age > STALE_SECONDS else []
    return [SlurmFinding(Code.METRICS_STALE, words, lasting=False) for words in (*stale, *cluster.problems)]


def _duration(forecast: SlurmForecast) -> int | None:
    return forecast.seconds if forecast.seconds < UNLIMITED else None


def _replies(findings: Iterable[SlurmFinding]) -> list[ReasonReply]:
    return [
        {
            "code": str(finding.code),
            "message": finding.message,
            "policy": finding.policy,
            "resource": resource_of(finding.tres),
            "requested": _bare(finding.tres, finding.requested),
            "limit": _bare(finding.tres, finding.limit),
            "nodes": finding.nodes,
            "lasting": finding.lasting,
        }
        for finding in findings
    ]


def _bare(tres: str, amount: int | None) -> float | None:
    resource = resource_of(tres)
    return bare(resource, amount * unit_of(tres)) if resource and amount is not None else amount
