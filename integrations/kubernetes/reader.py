"""Reads the output of `kubectl get nodes,pods,quota,limits -A -o json` or `-o yaml`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from integrations.imports.contents import ImportContents, UnreadableFile, decode_text
from integrations.kubernetes.cluster_inventory import ClusterInventory
from integrations.kubernetes.json_dump import COMMAND, JsonDump
from integrations.kubernetes.namespace_limits import KINDS
from integrations.kubernetes.objects import KubernetesObject, ParseError
from integrations.kubernetes.yaml_dump import YamlDump

MAX_ITEMS = 200_000
TOO_MANY_ITEMS = f"A file lists at most {MAX_ITEMS:,} objects."


def read(data: bytes) -> ImportContents:
    text = decode_text(data)
    dump = JsonDump(text) if re.match(r"\s*[\[{]", text) else YamlDump(text)
    try:
        return _read(dump)
    except ParseError as error:
        raise UnreadableFile(dump.lines([error.path])[0], str(error)) from None


def _read(dump: JsonDump | YamlDump) -> ImportContents:
    cluster = ClusterInventory()
    nodes = []
    pods = set()
    tops = _top_level(dump.document)
    for count, (item, default_kind) in enumerate(_items(tops), 1):
        if count > MAX_ITEMS:
            raise ParseError((), TOO_MANY_ITEMS)
        kind = item.text("kind") or default_kind
        if kind == "Node":
            cluster.add_node(item)
            nodes.append(item.path)
        elif kind == "Pod":
            name = item["metadata"].text("namespace"), item["metadata"].text("name")
            if name[1] and name in pods:
                cluster.note("Pods that are listed twice are counted once", "/".join(name))
            else:
                cluster.add_pod(item)
            pods.add(name)
        elif kind in KINDS:
            cluster.limits.append((kind, item))
        elif not kind or item["spec"].each("containers") or item["status"]["allocatable"]:
            # Skipping a pod whose kind has a typo would show its share of the node as free.
            raise item.error_at("kind", f"The kind has to be Node or Pod, as {COMMAND} writes it.")
        else:
            cluster.note("Only nodes, pods, ResourceQuotas and LimitRanges are read, and not", kind)
    if not nodes:
        raise ParseError((), f"The file lists no nodes. Give the output of {COMMAND}.")
    contents = cluster.contents()
    if not pods:
        contents.notes.append(f"The file lists no pods, so nothing counts as allocated. {COMMAND} gives both.")
    if any(top["metadata"].text("continue") for top in tops):
        contents.notes.append("The file is one page of a longer list.")
    entries = [replace(entry, line=line) for entry, line in zip(contents.nodes, dump.lines(nodes), strict=True)]
    return replace(contents, nodes=entries)


def _top_level(document: object) -> list[KubernetesObject]:
    """Return the file's one object, or those of its list or its YAML documents."""
    if not isinstance(document, list):
        return [KubernetesObject(document)]
    if len(document) > MAX_ITEMS:
        raise ParseError((), TOO_MANY_ITEMS)
    return [KubernetesObject(entry, (index,)) for index, entry in enumerate(document) if entry is not None]


def _items(tops: list[KubernetesObject]) -> Iterator[tuple[KubernetesObject, str]]:
    """Yield each object with the kind that it has if it names none, as in the API's own NodeList."""
    for top in tops:
        listed = top.value.get("items")
        if isinstance(listed, list) and len(listed) > MAX_ITEMS:
            raise ParseError((), TOO_MANY_ITEMS)
        items = top.each("items")
        kind = top.text("kind")
        if kind in ("Node", "Pod", *KINDS) or (top.path and listed is None):
            yield top, ""
        else:
            yield from ((item, kind.removesuffix("List")) for item in items)
