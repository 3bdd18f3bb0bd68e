"""Defines the base of every model's admin, which gives Django's own forms the same guards as the others."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.utils import model_ngettext, unquote
from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils.crypto import salted_hmac

from headroom.core.changes.tracking import TRACKED
from headroom.core.forms import outdated
from headroom.core.forms.deletion import DeletingAdmin
from headroom.core.forms.drafts import FormDraft, is_secret, pop_draft, prefill
from headroom.core.forms.questions import Question, ask_first

NAME_FIELDS = ("name", "username")


class GuardedForm(forms.BaseModelForm):
    """Saves only the fields that were changed in it, and asks first where somebody else changed the same.

    A form may have `stored_secrets`, which names the model's attribute behind each field that is never filled in.
    """

    request: HttpRequest
    model_admin: "GuardedAdmin"
    question: Question | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.merged_fields = [name for name, field in self.fields.items() if not (field.disabled or is_secret(name))]
        initial = {name: self.get_initial_for_field(self.fields[name], name) for name in self.merged_fields}
        stored = self._values(initial)
        stored |= {name: getattr(self.instance, name) for name in NAME_FIELDS if hasattr(self.instance, name)}
        for name, attribute in getattr(self, "stored_secrets", {}).items():
            stored[name] = salted_hmac(
                "stored secret", getattr(self.instance, attribute), algorithm="sha256"
            ).hexdigest()
        draft = None if self.is_bound else pop_draft(self.request)
        self.baseline = outdated.Baseline(stored, (draft or self.data) if self.instance.pk else None)
        prefill(self, draft)

    def _values(self, given: dict[str, Any]) -> outdated.Values:
        """Return the fields' values as JSON. A choice of many is a dict, so that each member is merged by itself."""
        values: outdated.Values = {}
        for name in self.merged_fields:
            values[name] = self.fields[name].prepare_value(given[name])
            if isinstance(self.fields[name], forms.ModelMultipleChoiceField):
                values[name] = {str(member): True for member in values[name] or ()}
        return values

    def clean(self) -> dict[str, Any]:
        super().clean()
        if self.errors:
            return self.cleaned_data
        warnings = self._merge() if self.instance.pk else []
        self.question = ask_first(self.request, warnings + self.model_admin.warnings(self.request, self))
        if self.question:
            for name in filter(is_secret, list(self.cleaned_data)):
                if self.data.get(name):
                    self.add_error(name, "Type it again. A secret is never sent back to the browser.")
            raise forms.ValidationError(self.question.heading, code="question")
        return self.cleaned_data

    def non_field_errors(self) -> Any:
        """Hide the error that stands for a question. It only stops the save, and the question is shown by itself."""
        return self.error_class() if self.question else super().non_field_errors()

    def _merge(self) -> list[str]:
        """Put the merged values into the cleaned data, and return a warning for each conflict."""
        opened = self.baseline.opened
        edited = self._values(self.cleaned_data)
        merge = self.baseline.merge(opened | edited)
        for name in self.merged_fields:
            value = merge.result.get(name)
            if value != edited.get(name):
                self.cleaned_data[name] = self.fields[name].clean(list(value) if isinstance(value, dict) else value)
        warnings = outdated.conflict_warnings(merge, lambda path: str(self[path[0]].label))
        for name in getattr(self, "stored_secrets", ()):
            if self.cleaned_data[name] and opened.get(name) != self.baseline.stored[name]:
                warnings.append(
                    f"{self[name].label} was replaced after you opened this form. Saving replaces it again."
                )
        return warnings


class GuardedAdmin(DeletingAdmin):
    change_form_template: Any = "admin/guarded_form.html"
    list_after_template = "admin/draft_selection.html"

    def warnings(self, request: HttpRequest, form: forms.BaseModelForm) -> list[str]:
        """Return what to ask about before this valid form is saved. Its instance still has the stored values."""
        return []

    def get_form(self, request: HttpRequest, obj: Model | None = None, change: bool = False, **options: Any) -> Any:
        form = super().get_form(request, obj, change, **options)
        return type(form)(form.__name__, (GuardedForm, form), {"request": request, "model_admin": self})

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **options: Any
    ) -> HttpResponse:
        if request.method != "POST" or object_id is None:
            return super().changeform_view(request, object_id, *args, **options)
        row = self.get_object(request, unquote(object_id))
        if row is None and request.POST and self.has_add_permission(request):
            return self.add_again(request)
        with transaction.atomic():
            # Nobody else may write the row between the merge and the save.
            list(self.model.objects.filter(pk=row and row.pk).select_for_update(no_key=True))
            return super().changeform_view(request, object_id, *args, **options)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **options: Any) -> Any:
        if context["adminform"].form.question:
            context["errors"] = []
        return super().render_change_form(request, context, *args, **options)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if draft := pop_draft(request):
            selection = {"action": draft.get("action", ""), "rows": draft.getlist(ACTION_CHECKBOX_NAME)}
            extra_context = {"draft_selection": selection} | (extra_context or {})
        return super().changelist_view(request, extra_context)

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        """Lead to the change log, which takes the place of the admin's own."""
        row = self.get_object(request, unquote(object_id))
        if tracked := row and TRACKED.get(self.model):
            query = {"kind": tracked.kind, "name": tracked.name(row)}
        else:
            query = {"name": str(row or "")}
        return redirect(reverse("admin:changes_change_changelist", query=query))

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        """Write nothing to the admin's own log."""

    log_change = log_addition

    def add_again(self, request: HttpRequest) -> HttpResponse:
        """Carry the input of a form whose row has been deleted over to the form that adds one."""
        add = self.url_of("add")
        data = request.POST.copy()
        # A name that cannot be changed is not among the inputs.
        for name, value in outdated.Baseline({}, request.POST).opened.items():
            if name in NAME_FIELDS:
                data.setdefault(name, value)
        notice = f"Not saved: somebody deleted this {self.opts.verbose_name} while you were editing it."
        FormDraft.of(add, data).save_in_session(request, f"{notice} What you typed is below. Save it to add it again.")
        return redirect(add)

    def report_state(self, request: HttpRequest, state: str, *, changed: int, selected: int) -> None:
        """Say how many of the selected rows an action has put into a state, and how many were in it already."""
        for count, verb in ((changed, "is now,are now"), (selected - changed, "was already,were already")):
            if count:
                noun = model_ngettext(self.opts, count)
                messages.success(request, f"{count:,} {noun} {pluralize(count, verb)} {state}.")

    def save_model(self, request: HttpRequest, obj: Model, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if form.baseline.outdated:
            messages.info(request, outdated.KEPT)
