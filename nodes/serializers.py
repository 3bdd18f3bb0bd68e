"""Validates a node for the API, the admin and the importers alike."""

from urllib.parse import urlsplit

from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from headroom.common import units
from headroom.common.samples import MAX_CARDS
from headroom.core.rest.serializers import BoundedListField, StrictSerializer
from nodes.fields import AmountsField, LabelsField, LabelValue, NodeNameField
from nodes.models import MAX_REASON, Node
from nodes.sources import registry

MAX_OVERCOMMIT = 1000


def whole_cards(resource: str, written: object) -> int:
    amount = units.parse(resource, written)
    if resource == units.GPU and (amount % units.CARD or amount > MAX_CARDS * units.CARD):
        raise units.AmountError(f"A node has a whole number of cards, at most {MAX_CARDS}.")
    return amount


def overcommit_ratio(resource: str, written: object) -> int | float:
    ratio = units.parse_number(written)
    if resource == units.GPU:
        raise units.AmountError("GPUs cannot be overcommitted. Let jobs ask for a fraction of a card instead.")
    if not 1 <= 1000 * ratio <= 1000 * MAX_OVERCOMMIT:
        raise units.AmountError(f"An overcommit ratio is from 0.001 to {MAX_OVERCOMMIT}.")
    return units.plain(ratio)


class SourceSerializer(StrictSerializer):
    def get_fields(self) -> dict[str, serializers.Field]:
        settings = {
            name: serializers.RegexField(
                setting.pattern,
                required=False,
                max_length=1000,
                error_messages={"invalid": setting.pattern_error},
                help_text=setting.help_text,
            )
            for name, setting in registry.all_settings().items()
        }
        return {
            "kind": serializers.ChoiceField(registry.kind_choices()),
            "url": serializers.CharField(required=False, max_length=2000),
            **settings,
        }

    def validate_url(self, url: str) -> str:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or any(character.isspace() for character in url):
            raise ValidationError("Give an http or https URL, such as http://gpu-07:9100/metrics.")
        return url

    def validate(self, source: registry.Source) -> registry.Source:
        if "kind" not in source:
            raise ValidationError({"kind": "This field is required."}, "required")
        kind = registry.kind_of(source)
        if (kind.needs_url or kind.parse) and "url" not in source:
            raise ValidationError({"url": f"A {kind.name} source needs a URL."}, "required")
        for name, setting in registry.all_settings().items():
            if name in source and name not in kind.settings_of(source):
                owners = " or ".join(other.name for other in registry.all_kinds() if setting in other.settings)
                raise ValidationError({name: f"Only a {owners} source has a {name}."})
        return source


class NodeSerializer(StrictSerializer):
    """Its validated data are the keyword arguments of `nodes.inventory`."""

    name = NodeNameField()
    capacity = AmountsField(read=whole_cards, required=False)
    reserved = AmountsField(read=whole_cards, required=False, help_text="What is kept for the system.")
    overcommit = AmountsField(read=overcommit_ratio, required=False, help_text="It multiplies what is not reserved.")
    overhead = AmountsField(required=False, help_text="The part of each request that the job cannot really use.")
    labels = LabelsField(child=LabelValue(), max_entries=256, required=False)
    state = serializers.ChoiceField(Node.State.choices, required=False)
    drain_reason = serializers.CharField(
        max_length=MAX_REASON, required=False, allow_blank=True, help_text="Why it is draining. Opening it clears this."
    )
    sources = BoundedListField(child=SourceSerializer(), max_length=8, required=False)
