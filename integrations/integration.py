"""Defines what a folder declares about its outside system.

The settings and the command line read the declarations before Django has started. So a declaration names its code as
`module:attribute`, and that code is imported only when it is used.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from click import Option

from nodes.sources.registry import SourceKind

MIB = 2**20


class Importer(NamedTuple):
    """A kind of file that the import page, the API and `headroom import` take."""

    title: str
    description: str
    reader: str
    """This function turns the file's bytes into `ImportContents`, or raises `UnreadableFile`."""
    max_bytes: int
    brings_policies: bool = False
    brings_past_jobs: bool = False
    """The reader also takes `time_zone`, `date_order` and `cluster`."""


class Route(NamedTuple):
    """A view, with its path and the name of its URL."""

    path: str
    view: str
    name: str


class AdminPage(NamedTuple):
    """A view function, with its path under `/admin/` and its entry in the sidebar. `icon` names a Material Symbol."""

    path: str
    view: str
    name: str
    title: str
    icon: str
    description: str
    listed_if: str = ""
    """This dotted path names a function of the request that says whether the site has a use for the entry."""


class ScriptCheck(NamedTuple):
    """A system that foretells a job script, for `check/` and "Will it run?"."""

    check: str
    """This function takes the script's `text`, the `caller`, a `user` and `now`, and returns the reply."""
    offered: str
    """This function takes a `FleetView`, and returns whether the fleet has the system."""
    form: str
    """This template is the form that "Will it run?" then shows."""


class Manifests(NamedTuple):
    """The parts and options that a system adds to `headroom manifests`."""

    parts: tuple[str, ...]
    render: str
    """This function takes the part and these options, and returns the text to print."""
    options: tuple[Option, ...] = ()


@dataclass(frozen=True)
class IntegrationSettings:
    """The value of `settings.INTEGRATIONS[name]`. A system with variables of its own reads them in a subclass."""

    poll_seconds: float | None
    """The mirror is polled this often, or never if this is None."""

    @classmethod
    def read(cls, *, collect_seconds: float, demo: bool) -> Self:
        return cls(collect_seconds)


class Integration(NamedTuple):
    """Everything that one outside system adds to Headroom. Only the name is required."""

    name: str
    importer: Importer | None = None
    source_kind: SourceKind | None = None
    """The nodes that it mirrors have a source of this kind."""
    has_models: bool = False
    """The folder is a Django app of its own, with `models.py` and migrations."""
    settings: str = "integrations.integration:IntegrationSettings"
    tasks: str = ""
    """The worker imports this module."""
    poll_task: str = ""
    """This is the Celery name of the task that polls the system. A mirror whose data is pushed to it has none."""
    signals: str = ""
    """This module is imported when Django starts, to connect its receivers."""
    api_routes: tuple[Route, ...] = ()
    """These are REST view classes, with paths under `/api/v1/`."""
    admin_pages: tuple[AdminPage, ...] = ()
    pages: tuple[Route, ...] = ()
    """These are view functions that guard themselves, with paths from the site's root."""
    notices: str = ""
    """This function returns a `template` and its values for the top of Fleet, Limits, Jobs and Usage, or None."""
    node_section: str = ""
    """This function returns a `template` and its values for the Node page, or None where it has nothing to show."""
    manifests: Manifests | None = None
    script_check: ScriptCheck | None = None
    demo: str = ""
    """This function takes `now`, and brings the system's simulated part of the demo up to then."""
