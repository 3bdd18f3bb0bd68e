"""Reads Ocean's configuration files as nodes and policies."""

import re
from collections.abc import Sequence
from dataclasses import replace

from headroom.common import units
from integrations.imports.contents import Document, ImportContents, NodeEntry, PolicyEntry, decode_text, slug
from integrations.ocean.conversion import ConvertedRules, convert_resources
from integrations.ocean.environments import MAX_ENVIRONMENTS, DockerDaemon, Environment, describes_daemon, read_daemons
from integrations.ocean.resources import BUILT_IN, MAX_ENTRIES, as_ocean_starts, read_resources
from integrations.parsing import json_tree

_VARIABLE = re.compile(
    r"""^[ \t{-]*+(?:export[ \t]+)?["']?DOCKER_COMPUTE_ENVIRONMENTS["']?[ \t]*+[=:][ \t>|-]*+(["']?)(?=\s*+\[)""",
    re.MULTILINE,
)
"""This matches the variable in an .env file, a shell script or a Compose file, up to its value."""


def read(data: bytes) -> ImportContents:
    root = _parse(decode_text(data))
    if isinstance(root.value, dict):
        members = root.members()
        if "dockercomputeenvironments" in members:
            root = members["dockercomputeenvironments"]
        elif members.keys() - {"notes"} == {"resources"}:
            return _bare_list(members["resources"])
        elif describes_daemon(root):
            return _contents(read_daemons([root]))
        else:
            raise root.error("There is no “resources” list here, and no “dockerComputeEnvironments”.")
    entries = root.entries(max(MAX_ENTRIES, MAX_ENVIRONMENTS))
    return _contents(read_daemons(entries)) if any(map(describes_daemon, entries)) else _bare_list(root)


def _parse(text: str) -> json_tree.JsonValue:
    variable = _VARIABLE.search(text)
    if variable is None:
        return json_tree.parse(text)
    value = text[variable.end() :].replace('\\"', '"') if variable[1] == '"' else text[variable.end() :]
    return json_tree.parse("\n" * text.count("\n", 0, variable.end()) + value, whole=False)


def _bare_list(listed: json_tree.JsonValue) -> ImportContents:
    notes: list[str] = []
    resources = read_resources(listed, {}, notes)
    if not resources:
        return ImportContents(notes=["The file lists no resources and no environments."])
    resources = as_ocean_starts(resources, "this list", notes)
    converted = convert_resources(resources, {each.id: each.name for each in resources}, notes)
    return ImportContents(
        policies=[PolicyEntry({"name": "ocean", **_rules(converted)}, listed.line, converted.lines)], notes=notes
    )


def _contents(daemons: Sequence[DockerDaemon]) -> ImportContents:
    found = ImportContents()
    for daemon in daemons:
        policies = policies_of([daemon], prefix=f"{daemon.name}-" if len(daemons) > 1 else "ocean-")
        found.policies.extend(policy.on_node(daemon.name) if len(daemons) > 1 else policy for policy in policies)
        found.notes.extend([*daemon.notes, *(note for each in daemon.environments for note in each.notes)])
        capacity = {name: units.plain(amount) for name, amount in daemon.capacity().items()}
        if capacity or len(daemons) > 1:
            found.nodes.append(NodeEntry({"name": daemon.name, "capacity": capacity}, daemon.written.line))
        if found.nodes and (unknown := [name for name in (units.CPU, units.RAM) if name not in capacity]):
            found.notes.append(f"The file gives no total of {' or '.join(unknown)}: Ocean measures that on its host.")
        if more := [name for name, total in daemon.added_totals().items() if total > daemon.capacity()[name]]:
            found.notes.append(
                f"The node gets the largest total of {', '.join(more)}. Ocean adds up its environments' totals, up to"
                " the machine's size, which the file does not give. Raise the capacity if the machine is larger."
            )
        if any(daemon.in_use().values()):
            found.notes.append("inUse is not carried over. To follow it, give the node an ocean source.")
    return found


def policies_of(daemons: Sequence[DockerDaemon], *, prefix: str) -> list[PolicyEntry]:
    """Return a policy for each environment, and one so that a job cannot escape them all by naming none."""
    environments = [environment for daemon in daemons for environment in daemon.environments]
    policies = [_policy(environment, daemons, prefix) for environment in environments]
    if not policies:
        return []
    first = policies[0]
    others = {key: value for key, value in first.document.items() if key != "applies_to"} | {
        "name": f"{prefix}any.other.app",
        "description": f"A job that names no Ocean environment is held to the first, {environments[0].apps[0]}.",
        "except": {"apps": [app for environment in environments for app in environment.apps]},
    }
    return [*policies, replace(first, document=others)]


def _policy(environment: Environment, daemons: Sequence[DockerDaemon], prefix: str) -> PolicyEntry:
    everything = [each for daemon in daemons for each in daemon.resources()]
    names = {each.id: each.name for each in (*everything, *environment.resources)}
    converted = convert_resources(environment.resources, names, environment.notes)
    converted.rules += ({"id": name, "max": 0} for name in _banned(environment, {each.name for each in everything}))
    scope = {"apps": list(environment.apps)}
    document: Document = {"name": prefix + slug(environment.apps[0]), "applies_to": scope, **_rules(converted)}
    if environment.description:
        document["description"] = environment.description
    if environment.max_jobs:
        document["job_limits"] = [{"per": "node", "max": environment.max_jobs}]
    if environment.max_duration:
        document["max_duration"] = environment.max_duration
    members = environment.written.members()
    spans = {"job_limits": "maxjobs", "max_duration": "maxjobduration"}
    lines = {field: members[key].line for field, key in spans.items() if key in members}
    return PolicyEntry(document, environment.written.line, converted.lines | lines)


def _banned(environment: Environment, on_daemon: set[str]) -> list[str]:
    banned = on_daemon | set(units.STANDARD) if environment.bans_unlisted else on_daemon - set(BUILT_IN)
    return units.ordered(banned - {resource.name for resource in environment.resources})


def _rules(converted: ConvertedRules) -> Document:
    return {
        "resources": converted.rules,
        "quotas": [{"per": "node", "resources": converted.totals}] if converted.totals else [],
    }
