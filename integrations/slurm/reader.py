"""Reads the output of scontrol, sinfo and sacctmgr into the parts of a `Cluster`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from headroom.common.slurm import COMMANDS
from integrations.slurm import formats
from integrations.slurm.cluster import JOBS, WALL, Association, Cluster, Limits, Partition, Qos, SlurmNode, Tres
from integrations.slurm.formats import UnreadableOutput, given, names, number

KEPT_CONFIG = re.compile(
    r"AccountingStorage(Enforce|TRES|Type)|ClusterName|(Def|Max)Mem\w+|EnforcePartLimits|GresTypes|Job(Defaults|Submit\w+)"
    r"|Max(ArraySize|JobCount|TasksPerNode)|Preempt(Mode|Type)|Priority(Flags|Type)|PrivateData|Scheduler\w+|Select\w+"
    r"|SLURM_VERSION|SlurmUser|TaskPlugin\w*|TopologyPlugin"
)
"""Only these lines of the configuration are stored, since the others hold paths and addresses."""


def rows(command: str, text: str) -> Iterator[dict[str, str]]:
    return formats.table(text, COMMANDS[command].columns)


def read_config(text: str) -> dict[str, str]:
    lines = (line.partition("=") for line in text.splitlines())
    config = {key.strip(): value.strip() for key, _, value in lines if KEPT_CONFIG.fullmatch(key.strip())}
    if "ClusterName" not in config:
        raise UnreadableOutput("It has no ClusterName.")
    return config


def read_partitions(text: str) -> dict[str, Partition]:
    lines = (formats.settings(line) for line in text.splitlines() if line.startswith("PartitionName="))
    partitions = {
        fields["PartitionName"]: Partition(
            name=fields["PartitionName"],
            is_default=fields.get("Default") == "YES",
            state=fields.get("State", "UP"),
            qos=given(fields.get("QoS", "")),
            max_time=formats.seconds(fields.get("MaxTime", "")),
            default_time=formats.seconds(fields.get("DefaultTime", "")),
            settings=fields,
        )
        for fields in lines
    }
    if not partitions:
        raise UnreadableOutput("It lists no partition. PrivateData may hide them.")
    return partitions


def read_nodes(text: str, node_texts: str) -> dict[str, SlurmNode]:
    """Return the nodes that are in a partition.

    scontrol prints a node's reason, comment and extra as they were typed, so they could pass for fields or for other
    nodes. sinfo gives the same texts safely, and they are taken out before the rest is read.
    """
    texts = {row["NodeList"]: row for row in rows("node_texts", node_texts)}
    typed = {f" {key}={row[key]}" for row in texts.values() for key in ("Comment", "Extra") if "\n" in row[key]}
    for free_text in sorted(typed, key=len, reverse=True):
        text = text.replace(free_text, "")
    nodes = {}
    for line in text.split("\n"):
        fields = formats.settings(re.split(r" (?:Reason|Comment|Extra)=", line)[0])
        if line.startswith("NodeName=") and (name := fields["NodeName"]) in texts:
            if name in nodes:
                raise UnreadableOutput(f"It lists {name} twice.")
            nodes[name] = _node(fields, given(texts[name]["Reason"]))
    if not nodes:
        raise UnreadableOutput("It lists no node. PrivateData may hide them.")
    if lacking := texts.keys() - nodes.keys():
        raise UnreadableOutput(f"It leaves out {min(lacking)}, which sinfo lists.")
    return nodes


def _node(fields: Mapping[str, str], reason: str) -> SlurmNode:
    if lacking := {"CPUTot", "CPUAlloc", "RealMemory", "AllocMem", "State"} - fields.keys():
        raise UnreadableOutput(f"{fields['NodeName']} has no {min(lacking)}.")
    threads = number(fields.get("ThreadsPerCore", "1"))
    all_cpus = number(fields["CPUTot"])
    specialized = number(fields.get("CoreSpecCount", "0")) * threads
    cpus = number(fields["CPUEfctv"]) if "CPUEfctv" in fields else all_cpus - specialized
    states = fields["State"].replace("*", "+NOT_RESPONDING").split("+")
    return SlurmNode(
        name=fields["NodeName"],
        cpus=cpus,
        memory=number(fields["RealMemory"]),
        sockets=number(fields.get("Sockets", "1")),
        cores_per_socket=number(fields.get("CoresPerSocket", "1")),
        threads_per_core=threads,
        reserved_cpus=all_cpus - cpus,
        reserved_memory=number(fields.get("MemSpecLimit", "0")),
        tmp_disk=number(fields.get("TmpDisk", "0")),
        allocated_cpus=number(fields["CPUAlloc"]),
        allocated_memory=number(fields["AllocMem"]),
        gres=formats.gres(fields.get("Gres", ""), fields.get("GresUsed", "")),
        features=frozenset(names(fields.get("AvailableFeatures", ""))),
        partitions=names(fields.get("Partitions", "")),
        weight=number(fields.get("Weight", "1")),
        states=frozenset(states),
        reason=reason,
    )


def read_qos(text: str) -> dict[str, Qos]:
    found = {
        row["Name"]: Qos(row["Name"], frozenset(names(row["Flags"])), _limits(row), _factor(row["LimitFactor"]))
        for row in rows("qos", text)
    }
    if not found:
        raise UnreadableOutput("It lists no QOS.")
    return found


def _factor(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d{1,9}(\.\d+)?", text) else None


def read_associations(text: str) -> list[Association]:
    found = [
        Association(
            account=row["Account"],
            user=row["User"],
            partition=row["Partition"],
            parent=row["ParentName"],
            qos=frozenset(names(row["QOS"])),
            default_qos=row["DefaultQOS"],
            limits=_limits(row),
        )
        for row in rows("associations", text)
    ]
    if not found:
        raise UnreadableOutput("It lists no association. PrivateData may hide them.")
    return found


def read_users(text: str) -> dict[str, dict[str, str]]:
    return {row["User"]: row for row in rows("users", text)}


def _limits(row: Mapping[str, str]) -> Limits:
    limits: dict[str, Tres] = {}
    for name, text in row.items():
        if not text or not name.startswith(("Grp", "Max", "Min")):
            continue
        if "TRES" in name:
            limits[name] = formats.tres(text)
        elif "Wall" not in name:
            limits[name] = {JOBS: number(text)}
        elif (span := formats.seconds(text)) is not None:
            limits[name] = {WALL: span}
    return limits


def read_cluster(name: str, outputs: Mapping[str, str]) -> Cluster:
    """Return the cluster that these outputs describe, by the names of their commands. Any of them may be missing."""
    users = read_users(outputs["users"]) if "users" in outputs else {}
    associations = read_associations(outputs["associations"]) if "associations" in outputs else []
    return Cluster(
        name=name,
        config=read_config(outputs["config"]) if "config" in outputs else {},
        nodes=read_nodes(outputs["nodes"], outputs["node_texts"]) if "nodes" in outputs else {},
        partitions=read_partitions(outputs["partitions"]) if "partitions" in outputs else {},
        qos=read_qos(outputs["qos"]) if "qos" in outputs else {},
        associations=tuple(
            replace(each, is_default=each.user in users and users[each.user]["DefaultAccount"] == each.account)
            for each in associations
        ),
        operators=frozenset(user for user, row in users.items() if row["AdminLevel"] in ("Operator", "Administrator")),
    )
