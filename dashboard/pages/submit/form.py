"""Turns a job's spec into a form or a URL, and typed text into a request body for `JobSpecSerializer` to validate."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from django import forms

from dashboard.pages.fields import page_url, text_field, tier_field, tier_value
from dashboard.resources import resource_title
from headroom.common import units
from headroom.common.cards import CardType, memory_text
from headroom.core.errors import HeadroomError
from headroom.core.forms.local_time import LocalTimeField, instant_text
from headroom.core.rest.errors import validate_for_form
from jobs.serializers import JobSpecSerializer
from jobs.specs import JobSpec
from nodes.fields import MAX_RESOURCES
from policies.editor.fields import AmountField, DurationField, NameListField

CUSTOM_PREFIX = "resources."
"""This starts the field name of any resource beyond the standard four."""
MAX_TYPED = 1000


class LabelSelectorField(NameListField):
    """Reads pairs such as "gpu-model=A100, H100, zone=a". A word without "=" adds a value to the label before it."""

    widget = forms.TextInput({"maxlength": MAX_TYPED, "autocomplete": "off"})  # type: ignore[assignment]

    def show(self, value: Mapping[str, Any]) -> str:
        return super().show([f"{key}={text}" for key, text in label_pairs(value)])

    def read(self, text: str) -> Any:
        labels: dict[str, list[str]] = {}
        key = ""
        for word in super().read(text if '"' in text else re.sub(r"\s(?=[^\s=]+=)", ",", text)):
            if "=" in word:
                key, word = (part.strip() for part in word.split("=", 1))
            if not key:
                raise forms.ValidationError("Write each label with its value, such as “gpu-model=A100”.")
            labels.setdefault(key, []).append(word)
        return {key: values if len(values) > 1 else values[0] for key, values in labels.items()}


def label_pairs(labels: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    return ((key, text) for key, values in labels.items() for text in ([values] if isinstance(values, str) else values))


class GpuModelField(NameListField):
    """A page offers one model at a time, and a link may name several."""

    widget = forms.Select  # type: ignore[assignment]


class JobSpecForm(forms.Form):
    sku = forms.CharField(label="SKU", required=False, widget=forms.HiddenInput)
    gpu_model = GpuModelField("GPU model")
    gpu_memory = text_field("GPU memory", 64, hint="Any")
    duration = DurationField("Duration", hint="Such as 2 h")
    start_at = LocalTimeField(label="Start", required=False, help_text="Empty for as soon as possible.")
    tier = tier_field()
    name = text_field("Name", 200, hint="Optional")
    node = text_field("Node", 253, hint="Any", choices="known-nodes")
    labels = LabelSelectorField("Node labels", hint="gpu-model=A100, H100")
    app = text_field("App", 200, hint="None", choices="known-apps")
    user = text_field("For user", 150, hint="Yourself", help_text="Somebody new is added as a submitter.")
    no_queue = forms.BooleanField(label="Start now or not at all", required=False)

    def __init__(self, data: Mapping[str, str], resources: Iterable[str] = ()) -> None:
        """Add a field for each of these resources, and for any other that the data name."""
        super().__init__(data)
        named = (
            key.removeprefix(CUSTOM_PREFIX) for key, value in data.items() if key.startswith(CUSTOM_PREFIX) and value
        )
        self.resources = list(dict.fromkeys((*units.STANDARD, *named, *units.ordered(resources))))[:MAX_RESOURCES]
        for resource in self.resources:
            self.fields[field_name(resource)] = text_field(resource_title(resource), 64, hint="Auto")
        self.spec: JobSpec | None = None

    def clean(self) -> None:
        given = {name: value for name, value in self.cleaned_data.items() if value not in ("", None)}
        amounts = {name: given.pop(field_name(name)) for name in self.resources if field_name(name) in given}
        body = {"resources": amounts, "queue": not given.pop("no_queue")} | given
        spec = validate_for_form(JobSpecSerializer(), body, self.refuse)
        self.spec = None if self.errors else spec

    def refuse(self, error: HeadroomError) -> None:
        """Show an error at the field for its `attr`, a dotted path into the request body."""
        self.spec = None
        head, _, rest = (error.attr or "").partition(".")
        name = field_name(rest) if head == "resources" else head
        self.add_error(name if name in self.fields else None, error.detail)

    def amounts(self) -> list[tuple[str, forms.BoundField]]:
        return [(resource, self[field_name(resource)]) for resource in self.resources]

    def url(self, **changes: str) -> str:
        """Return the page's URL with what was typed, right or wrong."""
        names = (*map(field_name, self.resources), *self.base_fields)
        with suppress(forms.ValidationError):
            if start_at := self.fields["start_at"].clean(self["start_at"].data):
                changes = {"start_at": instant_text(start_at)} | changes
        return page_url("check", {name: self.data.get(name, "")[:MAX_TYPED] for name in names} | changes)


def field_name(resource: str) -> str:
    return resource if resource in units.STANDARD else CUSTOM_PREFIX + resource


def amount_as_typed(resource: str, amount: int) -> str:
    """Return the shortest bare number that reads back as this amount."""
    return AmountField("", unit=units.unit(resource)).show(units.bare(resource, amount))


def check_url(spec: JobSpec) -> str:
    """Return the URL of "Will it run?", filled in with this spec."""
    fields: dict[str, Any] = JobSpecForm.base_fields
    query = {field_name(name): amount_as_typed(name, spec.resources[name]) for name in units.ordered(spec.resources)}
    query |= {
        "gpu_model": fields["gpu_model"].show(spec.gpu_model),
        "gpu_memory": memory_text(spec.gpu_memory).removesuffix(" GB") if spec.gpu_memory else "",
        "sku": spec.sku,
        "duration": fields["duration"].show(spec.duration) if spec.duration else "",
        "start_at": instant_text(spec.start_at) if spec.start_at else "",
        "tier": tier_value(spec.tier),
        "name": spec.name,
        "node": spec.node,
        "labels": fields["labels"].show(spec.labels),
        "app": spec.app,
        "user": spec.user,
        "no_queue": "" if spec.queue else "on",
    }
    return page_url("check", query)


def card_url(card: CardType) -> str:
    """Return the URL of "Will it run?" for one card of this model and size."""
    models = (card.short_model,) if card.model else ()
    return check_url(JobSpec({units.GPU: units.CARD}, gpu_model=models, gpu_memory=card.gigabytes or None))
