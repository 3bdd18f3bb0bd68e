"""Edits a node as rows of labelled fields. `NodeSerializer` validates them, and its errors go back to the fields."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django import forms
from django.http import HttpRequest, QueryDict
from django.utils.text import capfirst

from headroom.common import units
from headroom.core.errors import Invalid
from headroom.core.forms.merge import Path
from headroom.core.forms.outdated import Baseline, Values, conflict_warnings
from headroom.core.forms.questions import Question, ask_first
from headroom.core.rest.errors import validate_for_form
from nodes import inventory
from nodes.models import Node
from nodes.notation import amount_text
from nodes.serializers import NodeSerializer
from nodes.source_urls import mask_sources
from nodes.sources import registry

BASIC_FIELDS = ("name", "state", "drain_reason")
AMOUNT_FIELDS = ("capacity", "reserved", "overcommit", "overhead")
MAX_ROWS = 256


def text(label: str, placeholder: str = "", **options: Any) -> forms.CharField:
    widget = forms.TextInput({"placeholder": placeholder, "autocomplete": "off"})
    return forms.CharField(label=label, required=False, widget=widget, **options)


class Basics(forms.Form):
    name = text("Name", "gpu-07", help_text="Policies and tokens refer to a node by name, so it cannot be changed.")
    state = forms.ChoiceField(
        choices=[(Node.State.OPEN, "Open: takes new jobs"), (Node.State.DRAINING, "Draining: lets its jobs end")]
    )
    drain_reason = text("Why it is draining", "A fan is being replaced")


class AmountRow(forms.Form):
    resource = text("Resource", "fpga")
    capacity = text("Capacity")
    reserved = text("Reserved")
    overcommit = text("Overcommit", "1")
    overhead = text("Overhead")

    def __init__(self, *args: Any, discovered: units.Amounts, **options: Any) -> None:
        super().__init__(*args, **options)
        resource = self["resource"].value()
        self.unit = units.unit(resource)
        if resource in units.STANDARD:
            self.fields["resource"].widget.attrs["readonly"] = True
        if resource == units.GPU:
            self.fields["overcommit"].widget.attrs["readonly"] = True
        if resource in discovered:
            self.fields["capacity"].widget.attrs["placeholder"] = units.figure(resource, discovered[resource])


class LabelRow(forms.Form):
    key = text("Label", "gpu-model")
    value = text("Value", "A100")


class SourceRow(forms.Form):
    kind = forms.ChoiceField(required=False, choices=lambda: [("", "Choose a kind"), *registry.kind_choices()])
    url = text("URL", "http://n1:9100/metrics")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields |= {
            name: text(setting.label, setting.placeholder) for name, setting in registry.all_settings().items()
        }


def rows(row: type[forms.Form], prefix: str, data: QueryDict | None, initial: list[Any], **options: Any) -> Any:
    formset = forms.formset_factory(row, extra=0, max_num=MAX_ROWS, absolute_max=MAX_ROWS, validate_max=True)
    return formset(data, prefix=prefix, initial=None if data else initial, form_kwargs=options)


class NodeEditor:
    def __init__(self, node: Node, data: QueryDict | None) -> None:
        self.node = node
        self.basics = Basics(data, initial={field: getattr(node, field) for field in BASIC_FIELDS})
        self.basics.fields["name"].disabled = bool(node.pk)
        self.amounts = rows(AmountRow, "amounts", data, _amount_rows(node), discovered=node.discovered)
        labels = [{"key": key, "value": value} for key, value in node.labels.items()]
        self.labels = rows(LabelRow, "labels", data, labels or [{}])
        self.sources = rows(SourceRow, "sources", data, mask_sources(node.sources) or [{}])
        self.fields_by_path: dict[str, tuple[forms.Form, str]] = {name: (self.basics, name) for name in BASIC_FIELDS}
        self.baseline = Baseline(stored_values(node), data if node.pk else None)
        self.question: Question | None = None
        self.kinds_with_url = [kind.title for kind in registry.all_kinds() if kind.needs_url or kind.parse]

    @property
    def has_errors(self) -> bool:
        formsets = (self.amounts, self.labels, self.sources)
        return bool(self.basics.errors) or any(any(formset.errors) or formset.non_form_errors() for formset in formsets)

    def save(self, request: HttpRequest) -> Node | None:
        """Return the saved node, or None when there are now errors or a question. Call it under the fleet lock."""
        fields = None if self.has_errors else self._validated(self._document())
        if fields is None:
            return None
        listed = [name for row in self.amounts if (name := row.cleaned_data.get("resource"))]
        merge = self.baseline.merge(values_of(fields, listed))
        if self.baseline.outdated:
            fields = self._validated(document_of(merge.result))
        if fields is None:
            return None
        if not fields["sources"]:
            # Nothing reports any more, so an empty capacity keeps what was last reported, unless its row was removed.
            removed = self.baseline.opened.get("listed", {}).keys() - listed
            reported = {name: amount for name, amount in self.node.discovered.items() if name not in removed}
            fields["capacity"] = reported | fields["capacity"]
        try:
            change = inventory.proposed_change(node=self.node if self.node.pk else None, **fields)
            self.question = ask_first(request, [*conflict_warnings(merge, title_of), *change.warnings()])
            if self.question:
                return None
            return inventory.change_node(node=self.node, **fields) if self.node.pk else inventory.add_node(**fields)
        except Invalid as error:
            self._refuse(error)
            return None

    def _validated(self, document: dict[str, Any]) -> dict[str, Any] | None:
        fields = validate_for_form(NodeSerializer(), document, self._refuse)
        return None if self.has_errors else fields

    def _document(self) -> dict[str, Any]:
        document: dict[str, Any] = {field: {} for field in (*AMOUNT_FIELDS, "labels")}
        document |= {**self.basics.cleaned_data, "sources": []}
        for resource, row in _keyed(self.amounts, "resource"):
            for field in AMOUNT_FIELDS:
                if row.cleaned_data[field]:
                    document[field][resource] = row.cleaned_data[field]
                    self.fields_by_path[f"{field}.{resource}"] = row, field
        for key, row in _keyed(self.labels, "key"):
            document["labels"][key] = row.cleaned_data["value"]
            self.fields_by_path[f"labels.{key}"] = row, "value"
        for row in self.sources:
            if source := {field: value for field, value in row.cleaned_data.items() if value}:
                for field in row.fields:
                    self.fields_by_path[f"sources.{len(document['sources'])}.{field}"] = row, field
                document["sources"].append(source)
        return document

    def _refuse(self, error: Invalid) -> None:
        if error.attr in self.fields_by_path:
            form, field = self.fields_by_path[error.attr]
            form.add_error(field, error.detail)
        else:
            heading = f"{error.attr.split('.')[0].capitalize()}: " if error.attr else ""
            self.basics.add_error(None, heading + error.detail)


def _amount_rows(node: Node) -> list[dict[str, Any]]:
    values = stored_values(node)
    return [
        {"resource": resource} | {field: values[field].get(resource) for field in AMOUNT_FIELDS}
        for resource in values["listed"]
    ]


def _keyed(formset: Any, field: str) -> Iterator[tuple[str, forms.Form]]:
    """Yield the filled rows by their first field. A row without one, or with another row's, gets an error."""
    seen = set()
    for row in formset:
        if not any(row.cleaned_data.values()):
            continue
        key = row.cleaned_data[field]
        if not key or key in seen:
            row.add_error(field, f"“{key}” is listed twice." if key else "Give this row a name.")
        else:
            seen.add(key)
            yield key, row


def stored_values(node: Node) -> Values:
    fields = {field: getattr(node, field) for field in (*BASIC_FIELDS, "labels", *AMOUNT_FIELDS)}
    fields |= {"capacity": node.declared, "sources": mask_sources(node.sources)}
    return values_of(fields, units.ordered({*units.STANDARD, *node.capacity}))


def values_of(fields: Mapping[str, Any], listed: Iterable[str]) -> Values:
    """Return the editor's values, given what `NodeSerializer` validated and the resources that have a row."""
    values = {field: fields[field] for field in (*BASIC_FIELDS, "labels")}
    for field in AMOUNT_FIELDS:
        values[field] = {
            resource: str(amount) if field == "overcommit" else amount_text(resource, amount)
            for resource, amount in fields[field].items()
        }
    # A source is known by its kind and its place among those of that kind. As pairs, it is merged whole.
    values["sources"] = {}
    counts: Counter[str] = Counter()
    for source in fields["sources"]:
        counts[source["kind"]] += 1
        values["sources"][f"{source['kind']} {counts[source['kind']]}"] = sorted(map(list, source.items()))
    return values | {"listed": dict.fromkeys(listed, True)}


def document_of(values: Values) -> dict[str, Any]:
    """Return these values as input for `NodeSerializer`."""
    document = {field: values[field] for field in (*BASIC_FIELDS, "labels", *AMOUNT_FIELDS)}
    return document | {"sources": [dict(pairs) for pairs in values["sources"].values()]}


def title_of(path: Path) -> str:
    """Name a value at the start of a sentence."""
    if path[0] in AMOUNT_FIELDS:
        return f"{capfirst(path[0])} of {units.title(path[1])}"
    titles = {"labels": f"The label “{path[-1]}”", "sources": "A source", "drain_reason": "The reason for draining"}
    return titles.get(path[0], f"The {path[0]}")
