"""A node as rows of labelled fields. `NodeSerializer` judges them, and its errors go back to the fields."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.http import QueryDict

from headroom.errors import Invalid
from nodes import inventory, units
from nodes.models import Node
from nodes.serializers import NodeSerializer
from nodes.sources import mask_sources

AMOUNT_FIELDS = ("capacity", "reserved", "overcommit", "overhead")
MAX_ROWS = 256

Path = tuple[str, ...]


def text(label: str, placeholder: str = "", **options: Any) -> forms.CharField:
    widget = forms.TextInput({"placeholder": placeholder, "autocomplete": "off"})
    return forms.CharField(label=label, required=False, widget=widget, **options)


class Basics(forms.Form):
    name = text("Name", "gpu-07", help_text="Policies and tokens refer to a node by name, so it cannot be changed.")
    state = forms.ChoiceField(
        choices=[(Node.State.OPEN, "Open: takes new jobs"), (Node.State.DRAINING, "Draining: lets its jobs end")]
    )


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
    value = text("Value", "A100", strip=False)


class SourceRow(forms.Form):
    kind = forms.ChoiceField(required=False, choices=[("", "Choose a kind"), *Node.Kind.choices])
    url = text("URL", "http://gpu-07:9100/metrics")
    mountpoint = text("Disk’s mount point", "/")


def rows(row: type[forms.Form], prefix: str, data: QueryDict | None, initial: list[Any], **options: Any) -> Any:
    formset = forms.formset_factory(row, extra=0, max_num=MAX_ROWS, absolute_max=MAX_ROWS, validate_max=True)
    return formset(data, prefix=prefix, initial=initial, form_kwargs=options)


class NodeEditor:
    def __init__(self, node: Node, data: QueryDict | None) -> None:
        self.node = node
        self.basics = Basics(data, initial={"name": node.name, "state": node.state})
        self.basics.fields["name"].disabled = bool(node.pk)
        self.amounts = rows(AmountRow, "amounts", data, _amount_rows(node), discovered=node.discovered)
        labels = [{"key": key, "value": value} for key, value in node.labels.items()]
        self.labels = rows(LabelRow, "labels", data, labels or [{}])
        self.sources = rows(SourceRow, "sources", data, mask_sources(node.sources) or [{}])
        self.places: dict[Path, tuple[forms.Form, str]] = {("name",): (self.basics, "name")}

    def save(self) -> Node | None:
        """The saved node, or None when the fields now carry errors."""
        parts = [self.basics, self.amounts, self.labels, self.sources]
        if [part for part in parts if not part.is_valid()]:
            return None
        serializer = NodeSerializer(data=self._document())
        if not serializer.is_valid():
            for path, message in _flat(serializer.errors):
                self._blame(path, message)
        if any(form.errors for form in (self.basics, *self.amounts, *self.labels, *self.sources)):
            return None
        fields = serializer.validated_data
        if fields["capacity"] == self.node.declared:
            del fields["capacity"]  # Then a node that loses its last source keeps what that reported.
        try:
            return inventory.change_node(node=self.node, **fields) if self.node.pk else inventory.add_node(**fields)
        except Invalid as error:
            self._blame(tuple((error.attr or "").split(".")), error.detail)
            return None

    def _document(self) -> dict[str, Any]:
        document: dict[str, Any] = {field: {} for field in (*AMOUNT_FIELDS, "labels")}
        document |= {**self.basics.cleaned_data, "sources": []}
        for resource, row in _keyed(self.amounts, "resource"):
            for field in AMOUNT_FIELDS:
                if row.cleaned_data[field]:
                    document[field][resource] = row.cleaned_data[field]
                    self.places[field, resource] = row, field
        for key, row in _keyed(self.labels, "key"):
            document["labels"][key] = row.cleaned_data["value"]
            self.places["labels", key] = row, "value"
        for row in self.sources:
            if source := {field: value for field, value in row.cleaned_data.items() if value}:
                for field in row.fields:
                    self.places["sources", str(len(document["sources"])), field] = row, field
                document["sources"].append(source)
        return document

    def _blame(self, path: Path, message: str) -> None:
        if path in self.places:
            form, field = self.places[path]
            form.add_error(field, message)
        else:
            self.basics.add_error(None, f"{path[0].capitalize()}: {message}" if path[0] else message)


def _amount_rows(node: Node) -> list[dict[str, Any]]:
    columns = {
        "capacity": units.bare_all(node.declared),
        "reserved": units.bare_all(node.reserved),
        "overcommit": node.overcommit,
        "overhead": units.bare_all(node.overhead),
    }
    return [
        {"resource": resource} | {field: column.get(resource) for field, column in columns.items()}
        for resource in units.ordered({*units.STANDARD, *node.capacity})
    ]


def _keyed(formset: Any, field: str) -> Iterator[tuple[str, forms.Form]]:
    """The rows that are not empty, by their first field. A row without one, or with another row's, gets an error."""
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


def _flat(errors: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(errors, dict):
        for key, inner in errors.items():
            yield from _flat(inner, (*path, str(key)))
    else:
        yield from ((path, str(message)) for message in errors)
