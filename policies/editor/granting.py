"""Serves "Grant an exception", which saves a policy that relaxes one rule for one user or group until a set time."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import slugify

from headroom.accounts.models import User
from headroom.accounts.users import groups_by_name
from headroom.common.names import Names
from headroom.common.units import Amounts
from headroom.core.errors import HeadroomError
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.drafts import pop_draft
from headroom.core.forms.local_time import LocalTimeField, in_viewers_zone, instant_text
from headroom.core.rest.errors import validate_for_form
from nodes import generations
from policies import store
from policies.editor.grantable import needed_value, refusal_code, refusing_rule, rule_key, stating
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.rule import Rule
from policies.serializers import PolicySerializer

USUAL_SPAN = timedelta(days=7)


def with_grant_links(
    reasons: Iterable[Mapping[str, Any]], rulesets: Sequence[Ruleset], *, user: str, amounts: Amounts, back: str
) -> list[dict[str, Any]]:
    """Return a user's reasons, each with a `grant_url` to the filled form if an exception could lift it."""
    relaxable = {ruleset.name: ruleset for ruleset in rulesets if ruleset.mode == ENFORCE and not ruleset.mirrored}
    linked = [dict(reason) for reason in reasons]
    for reason in linked:
        if reason["policy"] in relaxable and (rule := refusing_rule(relaxable[reason["policy"]], reason)):
            query = {"user": user, "rule": rule_key(rule), "value": needed_value(rule, reason, amounts), "back": back}
            reason["grant_url"] = reverse("admin:policy_exception", query=query)
    return linked


class ExceptionForm(forms.Form):
    user = forms.CharField(label="For user", required=False, max_length=150)
    group = forms.CharField(label="Or for group", required=False, max_length=150)
    rule = forms.ChoiceField(error_messages={"invalid_choice": "That rule is no longer in force. Choose another."})
    value = forms.CharField(
        label="New value", max_length=64, help_text="In the rule’s own terms, such as 6, 512 GiB, 75% or 5 days."
    )
    until = LocalTimeField(help_text="Then the rule binds again. Running jobs go on.")
    description = forms.CharField(label="Why", required=False, max_length=1000)
    back = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Mapping[str, Any] | None, initial: dict[str, Any], now: datetime) -> None:
        super().__init__(data, initial=initial)
        self.now = now
        self.policies = {policy.name: policy for policy in Policy.objects.filter(origin="")}
        self.rulesets = {name: Ruleset.read(policy.document) for name, policy in self.policies.items()}
        grantable = {
            name: [rule for rule in ruleset.rules if refusal_code(rule)]
            for name, ruleset in self.rulesets.items()
            if ruleset.mode == ENFORCE and ruleset.in_force(now.timestamp())
        }
        self.rules = {rule_key(rule): rule for rules in grantable.values() for rule in rules}
        groups = [(name, [(rule_key(rule), rule.sentence()) for rule in rules]) for name, rules in grantable.items()]
        choices = [("", "Choose a rule"), *(group for group in groups if group[1])]
        self.fields["rule"] = forms.ChoiceField(choices=choices, error_messages=self.fields["rule"].error_messages)
        self.document: PolicyDocument = {}
        self.replaced: Policy | None = None

    def clean_user(self) -> User | None:
        name = self.cleaned_data["user"]
        if name and not (user := User.named(name)):
            raise forms.ValidationError(f"No user is named “{name}”.")
        return user if name else None

    def clean_group(self) -> str:
        name = self.cleaned_data["group"]
        groups = groups_by_name()
        if name and name not in groups:
            raise forms.ValidationError(f"No group is named “{name}”.")
        return groups[name].name if name else ""

    def clean_until(self) -> datetime:
        if self.cleaned_data["until"] <= self.now:
            raise forms.ValidationError("That time has passed.")
        return self.cleaned_data["until"]

    def clean(self) -> None:
        if self.errors:
            return
        user = self.cleaned_data["user"]
        if bool(user) == bool(self.cleaned_data["group"]):
            raise forms.ValidationError({"user": "Name either a user or a group."})
        who = {"users": [user.username]} if user else {"groups": [self.cleaned_data["group"]]}
        rule = self.rules[self.cleaned_data["rule"]]
        target = self.rulesets[rule.policy or ""]
        if target.relaxes in self.rulesets and self._is_grant(target, rule, who):
            target = self.rulesets[target.relaxes]
        if user and not _binds(target, user):
            raise forms.ValidationError({"rule": f"{target.name} does not apply to {user.username}."})
        if target.relaxes and target.valid_until and self.cleaned_data["until"].timestamp() > target.valid_until:
            text = f"{target.name} is itself an exception, and ends sooner. Choose an earlier time, or extend it first."
            raise forms.ValidationError({"until": text})
        earlier = (each for each in self.rulesets.values() if each.relaxes == target.name)
        self.replaced = next((self.policies[each.name] for each in earlier if self._is_grant(each, rule, who)), None)
        self.document = self._document(self.policies[target.name], rule, who)

    def _is_grant(self, ruleset: Ruleset, rule: Rule, who: dict[str, list[str]]) -> bool:
        """Return whether a policy states only this rule, for only these people, so that a new grant replaces it."""
        same_people = all(getattr(ruleset.applies_to, key) == Names(names) for key, names in who.items())
        alone = "users" in who or not ruleset.applies_to.users
        return same_people and alone and [own.identity for own in ruleset.rules] == [rule.identity]

    def _document(self, target: Policy, rule: Rule, who: dict[str, list[str]]) -> PolicyDocument:
        try:
            stated = stating(rule, self.cleaned_data["value"])
        except forms.ValidationError as error:
            raise forms.ValidationError({"value": error}) from None
        person = str(self.cleaned_data["user"] or self.cleaned_data["group"])
        document = {
            "name": self.replaced.name if self.replaced else _unused(f"{target.name[:150]}-for-{slugify(person)[:80]}"),
            "description": self.cleaned_data["description"] or None,
            "relaxes": target.name,
            "applies_to": target.document.get("applies_to", {}) | who,
            "except": target.document.get("except"),
            "valid_until": instant_text(self.cleaned_data["until"]),
        }
        return validate_for_form(PolicySerializer(), document | stated, self._refuse)

    def _refuse(self, error: HeadroomError) -> None:
        self.add_error("value", error.detail)

    def save(self, author: str) -> Policy | None:
        """Return the saved exception, or None when the form now has an error."""
        try:
            if self.replaced:
                return store.change_policy(policy=self.replaced, document=self.document, author=author, now=self.now)
            return store.add_policy(document=self.document, author=author, now=self.now)
        except HeadroomError as error:
            self._refuse(error)
            return None


def _binds(ruleset: Ruleset, user: User) -> bool:
    return ruleset.covers_user(user.username, frozenset(user.groups.values_list("name", flat=True)))


def _unused(stem: str) -> str:
    stem = stem.rstrip("-_")
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if not Policy.named(name))


@in_viewers_zone
def grant(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    if request.method == "POST":
        with generations.fleet_lock():
            form = ExceptionForm(request.POST, {}, now)
            policy = form.save(request.user.get_username()) if form.is_valid() else None
        if policy:
            person = form.cleaned_data["user"] or f"group {form.cleaned_data['group']}"
            rules = " ".join(Ruleset.read(policy.document).sentences())
            messages.success(request, f"Granted to {person}, as policy {policy.name}: {rules}")
            back = form.cleaned_data["back"]
            is_ours = back.startswith("/") and url_has_allowed_host_and_scheme(back, None)
            return redirect(back if is_ours else reverse("admin:policies_policy_changelist"))
    else:
        until = (now + USUAL_SPAN).replace(minute=0, second=0, microsecond=0)
        typed = pop_draft(request) or request.GET
        form = ExceptionForm(None, {"until": instant_text(until)} | typed.dict(), now)
    return admin_page(request, "admin/policies/exception.html", "Grant an exception", form=form)
