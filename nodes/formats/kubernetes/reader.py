"""The output of `kubectl get nodes,pods -A -o json`."""

from dataclasses import replace

from nodes.formats.contents import Contents, Path, Unreadable
from nodes.formats.kubernetes.census import Census
from nodes.formats.kubernetes.parts import Misread, Part
from nodes.formats.kubernetes.source import Source

MAX_ITEMS = 200_000
COMMAND = "`kubectl get nodes,pods -A -o json`"


def read(data: bytes) -> Contents:
    source = Source(data)
    try:
        return _read(source)
    except Misread as fault:
        raise Unreadable(source.line(fault.path), str(fault)) from None


def _read(source: Source) -> Contents:
    census, nodes, pods = Census(), [], set()
    items, path, usual = _items(source)
    for index, item in enumerate(items):
        kind = item.text("kind") or usual
        if kind == "Node":
            census.add_node(item)
            nodes.append(index)
        elif kind == "Pod":
            name = item["metadata"].text("namespace"), item["metadata"].text("name")
            if name[1] and name in pods:
                census.remark("Pods that are listed twice are counted once", "/".join(name))
            else:
                census.add_pod(item)
            pods.add(name)
        elif not kind or item["spec"].each("containers") or item["status"]["allocatable"]:
            # Skipping a pod whose kind has a typo would show its share of the node as free.
            raise item.fault("kind", f"The kind has to be Node or Pod, as {COMMAND} writes it.")
        else:
            census.remark("Only nodes and pods are read, and not", kind)
    if not nodes:
        raise Misread((), f"The file lists no nodes. Give the output of {COMMAND}.")
    contents = census.contents()
    if not pods:
        contents.notes.append(f"The file lists no pods, so nothing counts as allocated. {COMMAND} gives both.")
    if Part(source.document if path else None)["metadata"].text("continue"):
        contents.notes.append("The file is one page of a longer list.")
    lines = [source.line(())] if path is None else source.lines(path, nodes[-1] + 1)
    entries = [replace(entry, line=lines[index]) for entry, index in zip(contents.nodes, nodes, strict=True)]
    return replace(contents, nodes=entries)


def _items(source: Source) -> tuple[list[Part], Path | None, str]:
    """The objects, the path of their list, and the kind of those that name none, as in the API's own NodeList."""
    document = source.document
    listed = document.get("items") if isinstance(document, dict) else document
    if isinstance(listed, list) and len(listed) > MAX_ITEMS:
        raise Misread((), f"A file lists at most {MAX_ITEMS:,} objects.")
    if isinstance(document, list):
        return [Part(item, (index,)) for index, item in enumerate(document)], (), ""
    top = Part(document)
    items, kind = top.each("items"), top.text("kind")
    if kind in ("Node", "Pod"):
        return [top], None, ""
    return items, ("items",), kind.removesuffix("List")
