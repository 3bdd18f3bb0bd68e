"""Reads a file with its importer, within the importer's limits."""

from dataclasses import replace
from pkgutil import resolve_name

from headroom.core.errors import Invalid
from integrations.imports.contents import ImportContents, UnreadableFile, slug
from integrations.integration import MIB, Importer


def read_file(importer: Importer, data: bytes, *, node: str = "", **job_options: str) -> ImportContents:
    """Return a file's contents, confined to `node` if one is named.

    Pass up to `importer.max_bytes` + 1 bytes: the last one shows that the file is too large.
    """
    if node and not importer.brings_policies:
        raise Invalid("This kind of file names its own nodes. Leave the node out.", attr="node")
    if job_options and not importer.brings_past_jobs:
        raise Invalid("Only a file of past jobs takes this option. Leave it out.", attr=next(iter(job_options)))
    if len(data) > importer.max_bytes:
        raise UnreadableFile(None, f"The file is too large: this kind takes at most {importer.max_bytes / MIB:g} MiB.")
    if not data or data.isspace():
        raise UnreadableFile(1, "The file is empty.")
    contents: ImportContents = resolve_name(importer.reader)(data, **job_options)
    if node:
        return _confined_to(node, contents)
    if len(contents.nodes) == 1 and contents.policies and not contents.origin:
        name = contents.nodes[0].document["name"]
        contents.notes.append(f"The policies apply to every node, not only to {name}. Name a node to confine them.")
    return contents


def _confined_to(node: str, contents: ImportContents) -> ImportContents:
    """Return the contents with the file's one machine as this node, and with policies that apply to no other."""
    if len(contents.nodes) > 1:
        raise Invalid(f"The file describes {len(contents.nodes)} hosts. Leave the node out.", attr="node")
    nodes = [replace(entry, document=entry.document | {"name": node}) for entry in contents.nodes]
    policies = [
        replace(entry, document=entry.document | {"name": f"{slug(node, 100)}-{entry.document['name']}"}).on_node(node)
        for entry in contents.policies
    ]
    return ImportContents(nodes, policies, contents.notes)
