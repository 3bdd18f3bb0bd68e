"""Reads BOINC's limits on jobs in progress, from config_aux.xml or config.xml.

config.xml holds the project's database password, so nothing outside the limits is ever copied or quoted.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from headroom.core.rest.serializers import hint
from integrations.imports.contents import Document, ImportContents, PolicyEntry, UnreadableFile, slug
from integrations.parsing import xml_tree
from integrations.parsing.xml_tree import Element

LIMITS = "max_jobs_in_progress"
COUNTS = {"total_limit": "total", "cpu_limit": "cpu", "gpu_limit": "gpu"}
OLDER = {"max_wus_in_progress": "cpu", "max_wus_in_progress_gpu": "gpu"}
NOT_CARRIED = {
    "daily_result_quota": "limits jobs per day",
    "gpu_multiplier": "scales the daily quota",
    "max_ncpus": "caps the CPUs that BOINC counts on a host",
    "max_wus_to_send": "limits jobs per scheduler request",
}
_WHOLE = re.compile(r"\+?\d{1,9}", re.ASCII)

Limits = dict[str, Document | None]
"""The key is the kind of job that a limit counts. `None` is a limit that the file switches off."""


def read(data: bytes) -> ImportContents:
    reader = _BoincReader()
    for setting in _settings(xml_tree.parse(data)):
        reader.setting(setting)
    policies = list(reader.policies())
    return ImportContents(policies=policies, notes=reader.notes + list(_caveats(policies)))


def _settings(root: Element) -> list[Element]:
    if root.tag == LIMITS:
        return [root]
    configs = [root] if root.tag == "config" else list(root.named("config")) if root.tag == "boinc" else []
    if not configs:
        raise UnreadableFile(
            root.line, "This is not a BOINC configuration: it needs <config>, alone or inside <boinc>."
        )
    misplaced = [child for child in root.children if root.tag == "boinc" and child.tag in (LIMITS, *OLDER)]
    if misplaced:
        raise UnreadableFile(misplaced[0].line, f"<{misplaced[0].tag}> belongs inside <config>.")
    return [setting for config in configs for setting in config.children]


class _BoincReader:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.apps: dict[str, tuple[int, Limits]] = {}
        """This holds each app's first line and its limits. Those of the whole project are under an empty name."""

    def note(self, element: Element, text: str) -> None:
        self.notes.append(f"line {element.line}: {text}")

    def setting(self, element: Element) -> None:
        if element.tag == LIMITS:
            for part in self.known(element, ("project", "app")):
                if part.tag == "app":
                    self.app(part)
                else:
                    self.limits(self.known(part, COUNTS), self.limits_of("", part))
        elif element.tag in OLDER:
            self.set_limit(
                self.limits_of("", element), element, OLDER[element.tag], self.jobs(element), per_processor=True
            )
        elif element.tag in NOT_CARRIED:
            self.note(element, f"<{element.tag}> {NOT_CARRIED[element.tag]}, and is not carried over.")
        elif element.tag in (*COUNTS, "app"):
            self.note(element, f"<{element.tag}> is ignored outside <{LIMITS}>, by BOINC too.")
        elif meant := get_close_matches(element.tag[:40], [LIMITS, *OLDER], n=1, cutoff=0.85):
            self.note(element, f"<{element.tag[:40]}> is ignored, by BOINC too. Did you mean <{meant[0]}>?")

    def known(self, parent: Element, tags: Iterable[str]) -> Iterator[Element]:
        if parent.text:
            self.note(parent, f"Text directly inside <{parent.tag}> is ignored, by BOINC too.")
        for child in parent.children:
            if child.tag in tags:
                yield child
            else:
                self.note(child, f"<{child.tag[:40]}> is ignored here, by BOINC too. {hint(child.tag, tags)}")

    def app(self, element: Element) -> None:
        parts = list(self.known(element, ("app_name", *COUNTS)))
        name = next((part.text for part in reversed(parts) if part.tag == "app_name"), "")
        if not name:
            self.note(element, "This <app> has no <app_name>, so its limits are ignored, by BOINC too.")
        elif name in self.apps:
            self.note(element, f"App {name[:60]!r} is on line {self.apps[name][0]} too. Only that one counts.")
        else:
            self.limits((part for part in parts if part.tag in COUNTS), self.limits_of(name, element))

    def limits_of(self, app: str, element: Element) -> Limits:
        return self.apps.setdefault(app, (element.line, {}))[1]

    def limits(self, elements: Iterable[Element], limits: Limits) -> None:
        for element in elements:
            parts = {part.tag: part for part in self.known(element, ("jobs", "per_proc"))}
            count = COUNTS[element.tag]
            scaled = "per_proc" in parts and self.switch(parts["per_proc"])
            if "jobs" not in parts:
                self.note(element, f"<{element.tag}> has no <jobs>, so it sets no limit.")
                continue
            if len(list(element.named("jobs"))) > 1:
                self.note(element, f"<{element.tag}> has <jobs> more than once. The last one counts.")
            if scaled and count == "total":
                self.note(parts["per_proc"], "<per_proc> does nothing on <total_limit>, in BOINC too.")
            self.set_limit(limits, element, count, self.jobs(parts["jobs"]), per_processor=scaled and count != "total")

    def set_limit(self, limits: Limits, element: Element, count: str, jobs: int | None, *, per_processor: bool) -> None:
        if jobs is None:
            return
        if count in limits:
            self.note(element, f"<{element.tag}> replaces the {count} limit above it.")
        limit = {"per": "node", "count": count, "max": jobs} | ({"per_processor": True} if per_processor else {})
        limits[count] = limit if jobs else None

    def jobs(self, element: Element) -> int | None:
        if _WHOLE.fullmatch(element.text):
            return int(element.text)
        self.note(element, f"{element.text[:20]!r} in <{element.tag}> is not a whole number of jobs, so it is ignored.")
        return None

    def switch(self, element: Element) -> bool:
        if element.text and not _WHOLE.fullmatch(element.text):
            self.note(element, f"{element.text[:20]!r} in <per_proc> is ignored, by BOINC too. Write <per_proc/>.")
            return False
        return int(element.text or 1) != 0

    def policies(self) -> Iterator[PolicyEntry]:
        """Yield the project's policy, and then those of the apps."""
        for app, (line, limits) in sorted(self.apps.items(), key=lambda item: bool(item[0])):
            scope = {"name": f"boinc-{slug(app)}", "applies_to": {"apps": [app]}} if app else {"name": "boinc"}
            if found := [limit for count in COUNTS.values() if (limit := limits.get(count))]:
                yield PolicyEntry({**scope, "job_limits": found}, line)


def _caveats(policies: list[PolicyEntry]) -> Iterator[str]:
    limits = [limit for policy in policies for limit in policy.document["job_limits"]]
    if not policies:
        yield f"The file sets no limit on jobs in progress. BOINC keeps <{LIMITS}> in config_aux.xml."
    elif all("applies_to" in policy.document for policy in policies):
        yield "There is no limit for the project, so a job that names any other app has none."
    if any(limit["count"] == "cpu" and "per_processor" in limit for limit in limits):
        yield "BOINC counts at most 64 CPUs on a host. Headroom counts all of a node's CPUs."
