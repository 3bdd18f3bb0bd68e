"""Reads the values of sbatch's options, in Slurm's units: CPUs, MiB and seconds."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

from integrations.slurm.cluster import UNLIMITED
from integrations.slurm.formats import hosts
from integrations.slurm.sbatch.constraint import Constraint, read_constraint
from integrations.slurm.sbatch.script import Options, invalid, quoted

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
GRES_OPTIONS = {"gres": "node", "gpus-per-node": "node", "gpus": "job", "gpus-per-task": "task"}

Value = TypeVar("Value")


class GresRequest(NamedTuple):
    """A job asks for `amount` of a generic resource `per` node, job or task. An empty `model` is any."""

    name: str
    model: str
    amount: int
    per: str

    @property
    def tres(self) -> str:
        return f"gres/{self.name}:{self.model}" if self.model else f"gres/{self.name}"


class JobArray(NamedTuple):
    tasks: int
    last_index: int


@dataclass(frozen=True)
class BatchRequest:
    """This is what the options ask for, before the cluster's defaults. None is an option that was left out."""

    options: Options
    partitions: tuple[str, ...]
    account: str
    qos: str
    nodes: tuple[int, int] | None
    tasks: int | None
    tasks_per_node: int | None
    tasks_per_core: int | None
    tasks_per_gpu: int | None
    threads_per_core: int | None
    cpus_per_task: int | None
    cpus_per_gpu: int | None
    min_cpus: int | None
    min_sockets: int | None
    min_cores: int | None
    memory: int | None
    memory_per_cpu: int | None
    memory_per_gpu: int | None
    tmp_disk: int | None
    gres: tuple[GresRequest, ...]
    constraint: Constraint | None
    required_nodes: frozenset[str]
    excluded_nodes: frozenset[str]
    time: int | None
    min_time: int | None
    array: JobArray | None

    @classmethod
    def read(cls, options: Options) -> "BatchRequest":
        """Return the request, or raise `Invalid` with the option whose value sbatch would not take."""

        def value(name: str, reader: Callable[[str], Value]) -> Value | None:
            try:
                return reader(options[name]) if name in options else None
            except ValueError as error:
                raise invalid(f"--{name} cannot be {quoted(options[name])}. {error}") from None

        one_thread = value("hint", _uses_one_thread)
        value("exclusive", _exclusive)
        gres = {
            (each.name, each.model, per): each._replace(per=per)
            for name, per in GRES_OPTIONS.items()
            for each in value(name, _gres if name == "gres" else _gpus) or ()
        }
        return cls(
            options=options,
            partitions=tuple(dict.fromkeys(filter(None, options.get("partition", "").split(",")))),
            account=options.get("account", "").lower(),
            qos=options.get("qos", "").lower(),
            nodes=value("nodes", _node_range),
            tasks=value("ntasks", _count),
            tasks_per_node=value("ntasks-per-node", _count),
            tasks_per_core=value("ntasks-per-core", _count),
            tasks_per_gpu=value("ntasks-per-gpu", _count),
            threads_per_core=value("threads-per-core", _count) or (1 if one_thread else None),
            cpus_per_task=value("cpus-per-task", _count),
            cpus_per_gpu=value("cpus-per-gpu", _count),
            min_cpus=value("mincpus", _count),
            min_sockets=value("sockets-per-node", _count),
            min_cores=value("cores-per-socket", _count),
            memory=value("mem", _mebibytes),
            memory_per_cpu=value("mem-per-cpu", _mebibytes),
            memory_per_gpu=value("mem-per-gpu", _mebibytes),
            tmp_disk=value("tmp", _mebibytes),
            gres=tuple(each for each in gres.values() if each.amount),
            constraint=value("constraint", read_constraint),
            required_nodes=value("nodelist", _node_names) or frozenset(),
            excluded_nodes=value("exclude", _node_names) or frozenset(),
            time=value("time", _seconds),
            min_time=value("time-min", _seconds),
            array=value("array", _array),
        )

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Yield each pair of options that sbatch refuses together. The second is the one to drop."""
        memory = [name for name in MEMORY_OPTIONS if name in self.options]
        pairs = [(memory[0], other) for other in memory[1:]]
        pairs += [("cpus-per-task", "cpus-per-gpu"), ("gpus-per-task", "ntasks-per-gpu")]
        pairs += [("ntasks-per-node", "ntasks-per-gpu"), ("exclusive", "oversubscribe")]
        yield from (pair for pair in pairs if set(pair) <= self.options.keys())


def write_time(seconds: int) -> str:
    days, minutes = divmod(seconds // 60, 1440)
    return f"{f'{days}-' if days else ''}{minutes // 60:02}:{minutes % 60:02}:00"


def write_memory(mebibytes: int) -> str:
    return f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"


def _count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,7}", text) or not int(text):
        raise ValueError("Give a whole number from 1 to 9,999,999.")
    return int(text)


def _node_range(text: str) -> tuple[int, int]:
    least, dash, most = text.partition("-")
    ends = _count(least), _count(most if dash else least)
    if ends[0] > ends[1]:
        raise ValueError("Give the smaller number first.")
    return ends


def _mebibytes(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,12})(?:([KMGT])B?)?", text.upper())):
        raise ValueError("Give a whole number of MiB, or one with K, M, G or T, such as 1500M.")
    kibibytes: int = int(found[1]) * 1024 ** "KMGT".index(found[2] or "M")
    return -(-kibibytes // 1024)


def _seconds(text: str) -> int:
    """Return a time limit, which Slurm rounds up to whole minutes."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return UNLIMITED
    if not (found := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)):
        raise ValueError("Give minutes, HH:MM:SS or D-HH:MM:SS.")
    parts = [int(part) for part in found[2].split(":")]
    sizes = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(part * size for part, size in zip(parts, sizes, strict=False))
    return min(-(-seconds // 60) * 60, UNLIMITED) or UNLIMITED


def _gres(text: str) -> list[GresRequest]:
    wanted = []
    for item in [] if text.lower() in ("", "none") else text.split(","):
        found = re.fullmatch(r"(?:gres[:/])?(\w[\w.-]*)(?::([\w.+-]+?))??(?:[:=]([0-9]{1,9})([KMGkmg]?))?", item)
        if not found:
            raise ValueError("Give a count, with a model if need be, as in --gres=gpu:a100:2 or --gpus=a100:2.")
        multiple = 1024 ** " KMG".index((found[4] or " ").upper())
        wanted.append(GresRequest(found[1], found[2] or "", int(found[3] or 1) * multiple, "node"))
    if len(wanted) > 16:
        raise ValueError("Name at most 16 resources.")
    return wanted


def _gpus(text: str) -> list[GresRequest]:
    return _gres(",".join(f"gpu:{item}" for item in text.split(",")))


@lru_cache(16)
def _node_names(text: str) -> frozenset[str]:
    return frozenset(hosts(text))


def _array(text: str) -> JobArray:
    ranges = []
    for item in re.sub(r"%[0-9]+$", "", text).strip("[]").split(","):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", item)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise ValueError("Give indexes such as 0-15, 1,3,5 or 0-15:4%2.")
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    return JobArray(sum(map(len, set(ranges))), max(indexes[-1] for indexes in ranges))


def _uses_one_thread(hint: str) -> bool:
    if hint not in ("nomultithread", "compute_bound", "memory_bound", "multithread"):
        raise ValueError("Give nomultithread, multithread, compute_bound or memory_bound.")
    return hint != "multithread"


def _exclusive(text: str) -> None:
    if text not in ("", "exclusive", "user", "mcs", "topo"):
        raise ValueError("Give it without a value, or with user, mcs or topo.")
