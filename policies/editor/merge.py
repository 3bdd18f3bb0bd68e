"""Carries an edit over to another version of the document."""

from typing import Any

from policies.editor.form import PolicyForm
from policies.serializers import Document


def carry_over(edited: Document, base: Document, onto: Document) -> Document:
    """`onto`, with what the form changed in `base`.

    Onto `base` itself, this keeps the spelling of whatever was not touched, such as a list of one label value.
    """
    merged = _merge(*map(_by_id, (edited, PolicyForm.as_opened(base), onto)))
    return merged | ({"resources": list(merged["resources"].values())} if "resources" in merged else {})


def _by_id(document: Document) -> Document:
    entries = {entry["id"]: entry for entry in document.get("resources", [])}
    return document | ({"resources": entries} if entries else {})


def _merge(ours: Any, base: Any, theirs: Any) -> Any:
    if ours == base:
        return theirs
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return ours
    base = base if isinstance(base, dict) else {}
    merged = {key: _merge(ours.get(key), base.get(key), theirs.get(key)) for key in ours | theirs}
    return {key: value for key, value in merged.items() if value is not None}
