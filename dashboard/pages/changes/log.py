"""Serves the change log in the admin, where it can only be read."""

from django import forms
from django.conf import settings
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from unfold.admin import ModelAdmin

from dashboard.pages.changes.differences import shown
from headroom.common.names import fold
from headroom.core.changes.authors import Via
from headroom.core.changes.models import Change, ChangeAction, SubjectKind
from headroom.core.forms.admin_pages import admin_page

PER_PAGE = 50


class ChangeFilterForm(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=300, widget=forms.SearchInput)
    kind = forms.ChoiceField(required=False, choices=[("", "Any"), *SubjectKind.choices])
    name = forms.CharField(required=False, max_length=300)
    action = forms.ChoiceField(required=False, choices=[("", "Any"), *ChangeAction.choices])
    user = forms.CharField(label="By", required=False, max_length=300)
    via = forms.ChoiceField(label="How", required=False, choices=[("", "Any"), *Via.choices])
    before = forms.IntegerField(required=False, min_value=1, max_value=2**63 - 1)


def change_log(request: HttpRequest) -> HttpResponse:
    form = ChangeFilterForm(request.GET)
    form.is_valid()
    given = {name: value for name, value in form.cleaned_data.items() if value}
    before = given.pop("before", None)
    changes = Change.objects.matching(**{name: value for name, value in given.items() if name != "q"})
    for word in given.get("q", "").split():
        named = Q(folded_name__contains=fold(word)) | Q(folded_user__contains=fold(word))
        changes = changes.filter(
            named | Q(comment__icontains=word) | Q(before__icontains=word) | Q(after__icontains=word)
        )
    found = list((changes.filter(pk__lt=before) if before else changes)[: PER_PAGE + 1])
    return admin_page(
        request,
        "changes/log.html",
        "Changes",
        form=form,
        filtered=bool(given),
        entries=shown(found[:PER_PAGE]),
        before=before,
        older=found[PER_PAGE - 1].pk if len(found) > PER_PAGE else None,
        days=round(settings.CHANGES_KEEP / 86400),
    )


class ChangeAdmin(ModelAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [path("", self.admin_site.admin_view(change_log), name="changes_change_changelist")]
