"""Lists the outside systems. The rest of Headroom learns about them only from here."""

from pkgutil import resolve_name
from typing import Any

from integrations.integration import Integration, IntegrationSettings

FOLDERS = (
    "sheets",
    "ocean",
    "boinc",
    "kubernetes",
    "slurm",
    "past_jobs",
)

INTEGRATIONS: list[Integration] = [resolve_name(f"integrations.{folder}:INTEGRATION") for folder in FOLDERS]
IMPORTERS = {integration.name: integration.importer for integration in INTEGRATIONS if integration.importer}
APPS = [f"integrations.{integration.name}" for integration in INTEGRATIONS if integration.has_models]
PAGES = [page for integration in INTEGRATIONS for page in integration.pages]
SCRIPT_CHECKS = [integration.script_check for integration in INTEGRATIONS if integration.script_check]
ADMIN_PAGES = [page for integration in INTEGRATIONS for page in integration.admin_pages]


def read_settings(*, collect_seconds: float, demo: bool) -> dict[str, IntegrationSettings]:
    """Return each integration's settings from the environment, or raise ImproperlyConfigured."""
    return {
        integration.name: resolve_name(integration.settings).read(collect_seconds=collect_seconds, demo=demo)
        for integration in INTEGRATIONS
    }


def beat_schedule(settings: dict[str, IntegrationSettings]) -> dict[str, dict[str, Any]]:
    """Return a Celery beat entry for each mirror that is polled under these settings."""
    return {
        integration.name: {"task": integration.poll_task, "schedule": seconds}
        for integration in INTEGRATIONS
        if integration.poll_task and (seconds := settings[integration.name].poll_seconds)
    }


def node_sections(**arguments: Any) -> list[dict[str, Any]]:
    """Return the sections for the Node page, given `node`, `now` and the names of the viewer's `visible_policies`."""
    functions = [resolve_name(integration.node_section) for integration in INTEGRATIONS if integration.node_section]
    return [section for function in functions if (section := function(**arguments))]


def notices() -> list[dict[str, Any]]:
    functions = [resolve_name(integration.notices) for integration in INTEGRATIONS if integration.notices]
    return [notice for function in functions if (notice := function())]


def check_script(**arguments: Any) -> dict[str, Any]:
    """Return the reply of `check/` to a job script."""
    (declared,) = SCRIPT_CHECKS
    return resolve_name(declared.check)(**arguments)


def script_forms(fleet: Any) -> list[str]:
    """Return the template of each form for a job script that this fleet has a use for."""
    return [declared.form for declared in SCRIPT_CHECKS if resolve_name(declared.offered)(fleet)]


def advance_demos(**arguments: Any) -> None:
    for integration in INTEGRATIONS:
        if integration.demo:
            resolve_name(integration.demo)(**arguments)
