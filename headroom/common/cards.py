"""Describes GPU cards as people know them, by model and memory, and which of them a job asks for."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from math import ceil

from headroom.common import units

GPU_MODEL = "gpu-model"
"""This label names the model of a node's cards."""
MIB = 2**20
MAX_MODEL = 100
"""A model's name has at most this many characters."""
MAX_MODELS = 32
MAX_GIGABYTES = 4096

LEAST_REPORTED = {8: 7.2, 16: 14.4, 20: 18, 24: 21.6, 32: 28.8, 48: 43.2, 141: 139}
"""Cards of these sizes in GB report over this many GiB. Error correction takes a sixteenth, and the driver a little."""

WrittenMemory = int | float | str
"""A number is GB as on the box, and text such as "40960Mi" is an exact size."""


def box_gigabytes(memory: int) -> int:
    """Return the GB under which a card that reports this many bytes is sold."""
    reported = memory / units.GIB
    return next((size for size, least in LEAST_REPORTED.items() if least < reported <= size), ceil(reported))


def model_name(written: str) -> str | None:
    """Return what another system calls a model as one short line of printable text, or None if that is empty."""
    printable = "".join(character if character.isprintable() else " " for character in written[: 4 * MAX_MODEL])
    return " ".join(printable.split())[:MAX_MODEL].strip() or None


@lru_cache(1024)
def folded(model: str) -> str:
    """Return a model as it is compared. Kubernetes and Slurm write hyphens and underscores in place of spaces."""
    return re.sub(r"[\s_-]+", " ", model.casefold())


@dataclass(frozen=True, order=True)
class CardType:
    """A card's memory in bytes and its model. Zero and "" are unknown. Types sort from the smallest up."""

    memory: int = 0
    model: str = ""

    def __bool__(self) -> bool:
        return bool(self.memory or self.model)

    @cached_property
    def gigabytes(self) -> int:
        """Return its memory as on the box, or 0 if that is unknown."""
        return box_gigabytes(self.memory)

    @property
    def short_model(self) -> str:
        """Return the model without its maker and brand, which is still a part of its name."""
        return re.sub(r"(?i)^(?:(?:NVIDIA|AMD|GeForce|Tesla|Instinct)[\s_-]+)+(?=\S)", "", self.model)

    @cached_property
    def model_key(self) -> str:
        """Return the name under which a quota counts it, which is the same however a source spells the model."""
        return folded(self.short_model).upper()

    def __str__(self) -> str:
        model = self.short_model or "Unknown model"
        return f"{model} ({self.gigabytes} GB)" if self.memory else model


UNKNOWN_TYPE = CardType()


def parse_memory(written: object) -> WrittenMemory:
    """Return one spelling for every way of writing a `gpu_memory`, or raise `AmountError`."""
    in_gigabytes = re.fullmatch(r"(?i)([^a-z]+)gb?", written.strip()) if isinstance(written, str) else None
    try:
        gigabytes = units.parse_number(in_gigabytes[1] if in_gigabytes else written)
    except units.AmountError:
        size = units.parse(units.RAM, written)
        _check_range(Fraction(size, units.GIB))
        return f"{size}B" if size % MIB else f"{size // MIB}Mi" if size % units.GIB else f"{size // units.GIB}Gi"
    _check_range(gigabytes)
    return units.plain(Fraction(ceil(gigabytes * 1000), 1000))


def _check_range(gigabytes: Fraction) -> None:
    if gigabytes <= 0:
        raise units.AmountError("Give more than 0, or leave it out to take any card.")
    if gigabytes > MAX_GIGABYTES:
        raise units.AmountError("No card has this much. A bare number is in GB; write MiB as “40960Mi”.")


def memory_text(memory: WrittenMemory) -> str:
    """Return a parsed `gpu_memory` with its unit, in a form that can be typed back."""
    return re.sub(r"(?<=\d)([GM]i)?B?$", r" \1B", memory, count=1) if isinstance(memory, str) else f"{memory} GB"


@dataclass(frozen=True)
class CardSelector:
    """The cards that a job will take. The empty selector takes any."""

    memory: WrittenMemory | None = None
    """The job's part of each card has at least this much."""
    models: tuple[str, ...] = ()
    """The card's model contains one of these."""

    def __bool__(self) -> bool:
        return bool(self.memory or self.models)

    def takes_model(self, card: CardType) -> bool:
        return not self.models or any(folded(model) in folded(card.model) for model in self.models)

    def takes(self, card: CardType, part: int = units.CARD) -> bool:
        """Return whether a job that takes this many thousandths of each card can use this one."""
        if isinstance(self.memory, str):
            return self.takes_model(card) and card.memory * part >= units.parse(units.RAM, self.memory) * units.CARD
        return self.takes_model(card) and card.gigabytes * part >= round((self.memory or 0) * units.CARD)

    def __str__(self) -> str:
        wishes = [" or ".join(self.models), f"at least {memory_text(self.memory)}" if self.memory else ""]
        return ", ".join(filter(None, wishes))


ANY_CARD = CardSelector()
