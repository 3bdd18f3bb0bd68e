"""Shows a policy document as a form, and reads it back."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

from django import forms
from django.utils.datastructures import MultiValueDict

from headroom.common import units
from headroom.core.errors import HeadroomError
from headroom.core.rest.errors import validate_for_form
from nodes import inventory
from policies.editor import rows
from policies.editor.fields import CheckboxField, DurationField, ProseField, SelectField, TextField, TimeField
from policies.editor.section import ErrorLocations, FormInput, FormSection, Tree
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.policy import ENFORCE, OFF, WARN
from policies.rules.registry import VALUE_FIELDS
from policies.serializers import PolicySerializer, resources_named

VALUE_TYPES = {"span": DurationField, "count": TextField, "flag": CheckboxField}


class PolicyForm(FormSection):
    parts = {
        "applies_to": rows.ScopeSection,
        "except": rows.ExceptionsSection,
        "keep_per_idle_gpu": rows.IdleGpuReserveSection,
        "lending": rows.LendingSection,
    }
    lists = {
        "resources": rows.ResourceRow,
        "skus": rows.SkuRow,
        "quotas": rows.QuotaRow,
        "job_limits": rows.JobLimitRow,
    }

    name = TextField("Name", widget=forms.TextInput({"required": True, "spellcheck": "false"}))
    mode = SelectField("Mode", {ENFORCE: "Enforce", WARN: "Warn only", OFF: "Off"}, widget=forms.RadioSelect)
    description = ProseField("Description", hint="Why this policy exists")
    valid_until = TimeField("Policy ends (UTC)", help_text="After that it counts as off.")
    relaxes = TextField(
        "Relaxes",
        hint="The name of another policy",
        help_text="Where this policy applies, each of its rules takes the place of the same rule in that one.",
    )
    comment = TextField("Comment", hint="Comment")
    revision = TextField("Revision", widget=forms.HiddenInput)

    def __init__(self, data: MultiValueDict, resources: Iterable[str] = units.STANDARD) -> None:
        self.resources = units.ordered(resources)
        typed = FormInput(data, self.resources)
        super().__init__(typed, "", typed.tree())
        self.locations: ErrorLocations = {}

    def adapt(self, typed: FormInput, tree: Tree) -> None:
        self.fields |= {key: self.field_for(key, {}) for key in VALUE_FIELDS}

    @classmethod
    def field_for(cls, name: str, values: dict[str, Any]) -> TextField:
        if not (declared := VALUE_FIELDS.get(name)):
            return super().field_for(name, values)
        hint = "" if declared.type == "flag" else declared.hint
        return VALUE_TYPES[declared.type](declared.label, unit=declared.unit, hint=hint, help_text=declared.help_text)

    @property
    def rule_fields(self) -> dict[str, list[forms.BoundField]]:
        """Return the fields that the kinds of rule declare, by the section of the page that shows them."""
        sections = {field.section for field in VALUE_FIELDS.values()}
        return {name: [self[key] for key, field in VALUE_FIELDS.items() if field.section == name] for name in sections}

    @cached_property
    def site_lends(self) -> bool:
        return Policy.objects.filter(document__has_key="lending").exists()

    @property
    def filled_sections(self) -> set[str]:
        return {field.section for key, field in VALUE_FIELDS.items() if self.text(key)}

    @classmethod
    def posted(cls, data: MultiValueDict) -> Self:
        """Return the form as it was typed, with a field for each resource of the fleet."""
        return cls(data, inventory.known_resources())

    @classmethod
    def showing(cls, document: Mapping[str, Any]) -> Self:
        return cls.posted(cls.data_for(document))

    @classmethod
    def data_for(cls, document: Mapping[str, Any]) -> MultiValueDict:
        return MultiValueDict({name: text if isinstance(text, list) else [text] for name, text in cls.inputs(document)})

    @classmethod
    def as_opened(cls, stored: PolicyDocument) -> PolicyDocument:
        """Return what the untouched form gives for a stored document: the same rules, perhaps spelt otherwise."""
        named = [name for _, name in resources_named(stored)]
        return cls(cls.data_for(stored)).validated(resources=named) or stored

    def validated(self, **context: Any) -> PolicyDocument | None:
        """Return the document, or None once each error has been put at its field."""
        typed = self.value("", (), self.locations) or {}
        document = validate_for_form(PolicySerializer(context=context), typed, self.refuse)
        return None if any(self.problems()) else document

    def refuse(self, error: HeadroomError) -> None:
        """Show an error at the input that gave its path, or else at the nearest one around that."""
        path = error.attr or ""
        while path not in self.locations:
            path = path.rpartition(".")[0]
        self.locations[path].add_error(error.detail)
