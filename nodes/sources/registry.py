"""Holds the kinds of source. The API, the admin, the pages and the collector learn about them only from here."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

from headroom.common.samples import Counters, Observation


class Source(TypedDict):
    """This is one entry of `Node.sources`. It also holds the settings that its kind declares."""

    kind: str
    url: NotRequired[str]
    """Credentials belong here, since only these are masked in replies and pages."""


class SourceSetting(NamedTuple):
    """A setting is an optional line of text that an operator can give a source, in the API and in the admin."""

    name: str
    label: str
    placeholder: str = ""
    help_text: str | None = None
    pattern: str = ""
    pattern_error: str = "This is not a valid value."


class ScrapedPage(NamedTuple):
    """This is the reply from a source's URL."""

    body: bytes
    at: float
    """The page arrived at this Unix time."""
    settings: Mapping[str, str]
    """Each of the kind's settings is here, as empty text if it was not given."""
    previous_counters: Counters
    """The source's last observation left these, so that a rate can be worked out."""


@dataclass(frozen=True)
class SourceKind:
    """This declares a kind of source. The server collects from it in every round if it has `parse` or `measure`."""

    name: str
    title: str
    parse: Callable[[ScrapedPage], Observation] | None = None
    """This reads the page at the source's URL, or raises `CollectionError` with a sentence for the operator."""
    measure: Callable[[Mapping[str, str], Counters], Awaitable[Observation]] | None = None
    """A source without a page has this in place of `parse`.

    It gets the settings and the previous counters, and must limit its own time without blocking the event loop.
    """
    settings: tuple[SourceSetting, ...] = ()
    needs_url: bool = False
    """A source of this kind must have a URL. A kind with `parse` needs one even if this is false."""
    default_path: str = "/"
    """This is fetched if the URL has no path."""
    media_type: str = "*/*"
    """This is sent as the Accept header."""
    cannot_measure: frozenset[str] = frozenset()
    """A node's discovered capacity of a resource is dropped when none of its sources can measure that resource."""
    asks_gpu_driver: bool = False
    """The source runs on the node itself, so its error can mean that the driver has lost the cards."""
    mirrored: bool = False
    """Another system owns the node, and reports its capacity and what is allocated on it."""
    takes_pods: bool = False
    """The node's taints keep off the jobs that do not tolerate them."""
    listed_by: str = ""
    """This names what brings a deleted node back while the source has a URL or a setting, such as "its cluster"."""
    weight: int = 100
    """Lighter kinds are listed first."""

    @property
    def is_collected(self) -> bool:
        return bool(self.parse or self.measure)

    def settings_of(self, source: Source) -> dict[str, str]:
        return {setting.name: str(source.get(setting.name, "")) for setting in self.settings}


_kinds: dict[str, SourceKind] = {}


def register(kind: SourceKind) -> SourceKind:
    if _kinds.setdefault(kind.name, kind) is not kind:
        raise ValueError(f"Two kinds of source are named {kind.name}.")
    return kind


def all_kinds() -> list[SourceKind]:
    return sorted(_kinds.values(), key=lambda kind: (kind.weight, kind.name))


def kind_of(source: Source) -> SourceKind:
    """Return a stored source's kind. If its module has been removed, that is a kind that does nothing."""
    return _kinds.get(source["kind"]) or SourceKind(source["kind"], source["kind"])


def kind_choices() -> list[tuple[str, str]]:
    return [(kind.name, kind.title) for kind in all_kinds()]


def all_settings() -> dict[str, SourceSetting]:
    """Return every kind's settings by name. Kinds that use one name must share the setting."""
    return {setting.name: setting for kind in all_kinds() for setting in kind.settings}
