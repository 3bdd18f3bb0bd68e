"""Builds the form fields that several pages share, their URLs, and the names that a browser offers in them."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.urls import reverse

from dashboard.pages.policies import names_people
from headroom.common.cards import CardType
from jobs.fleet_view import FleetView
from policies.rules.scope import BATCH, MID, PROD

MAX_KNOWN = 200
TIERS = {"": PROD, MID: f"{MID} (lent)", BATCH: f"{BATCH} (lent)"}


def text_field(label: str, max_length: int, *, hint: str = "", choices: str = "", **options: Any) -> forms.CharField:
    """Return an optional text field. `choices` is the id of a list of `known_names`."""
    attributes = {"placeholder": hint, "list": choices, "autocomplete": "off"}
    widget = forms.TextInput({name: value for name, value in attributes.items() if value})
    return forms.CharField(label=label, max_length=max_length, required=False, widget=widget, **options)


def tier_field() -> forms.ChoiceField:
    """Return a field for the tier. The usual tier is the empty option, which keeps it out of URLs."""
    field = forms.ChoiceField(label="Tier", required=False, choices=[*TIERS.items(), (PROD, PROD)])
    field.widget.choices = list(TIERS.items())
    return field


def tier_value(tier: str) -> str:
    return "" if tier == PROD else tier


def model_choices(cards: Sequence[CardType], chosen: str) -> list[tuple[str, str]]:
    """Return the options of a field for the card's model, with the chosen one even if only a link has named it."""
    sizes: dict[str, list[str]] = {}
    for card in cards[:MAX_KNOWN]:
        if card.model:
            sizes.setdefault(card.short_model, []).extend([str(card.gigabytes)] if card.memory else [])
    options = {model: f"{model} ({' or '.join(own)} GB)" if own else model for model, own in sizes.items()}
    return [("", "Any"), *options.items(), *([(chosen, chosen)] if chosen and chosen not in options else [])]


def page_url(name: str, query: Mapping[str, str]) -> str:
    """Return a page's URL with this query, without its empty fields."""
    return reverse(name, query={field: value for field, value in query.items() if value})


def known_names(fleet: FleetView, *, private: bool = False) -> dict[str, list[str]]:
    """Return the names that a browser offers while one types. Apps in policies for named people are `private`."""
    shown = (ruleset for ruleset in fleet.policies_in_force if private or not names_people(ruleset.applies_to))
    apps = {app for ruleset in shown for app in ruleset.applies_to.apps | ruleset.exempt.apps if app}
    return {"nodes": sorted(node.name for node in fleet.nodes(MAX_KNOWN)), "apps": sorted(apps)[:MAX_KNOWN]}


def _day_field(label: str) -> forms.DateField:
    validators = [MinValueValidator(date(1970, 1, 1)), MaxValueValidator(date(2999, 12, 31))]
    return forms.DateField(label=label, validators=validators, widget=forms.DateInput({"type": "date"}))


class DaysForm(forms.Form):
    """Asks for a period of whole days in the installation's time zone."""

    first = _day_field("From")
    last = _day_field("To")

    def clean_last(self) -> date:
        last = self.cleaned_data["last"]
        if last < self.cleaned_data.get("first", last):
            raise forms.ValidationError("This is before the first day.")
        return last
