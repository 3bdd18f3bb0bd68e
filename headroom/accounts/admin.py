"""Registers users, groups, tokens and failed logins in the admin."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from axes.models import AccessAttempt
from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.safestring import mark_safe
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm
from unfold.widgets import UnfoldAdminSelect2MultipleWidget

from headroom.accounts.changes import record_forgotten
from headroom.accounts.forms import ROLES
from headroom.accounts.invitations import admin as invitations_admin  # noqa: F401
from headroom.accounts.invitations import links
from headroom.accounts.models import Role, Token, User, end_links_and_sessions
from headroom.accounts.sso import admin as sso_admin  # noqa: F401
from headroom.accounts.users import groups_by_name
from headroom.core.changes.tracking import watching
from headroom.core.consequences import ProposedChange
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.model_admin import GuardedAdmin
from headroom.core.forms.questions import ask_first

admin.site.index_title = "Admin"
admin.site.unregister(Group)
AccessAttempt._meta.verbose_name = "failed login"
AccessAttempt._meta.verbose_name_plural = "failed logins"


def column(field: str, title: str, show: Callable[[Any], Any] = lambda value: value) -> Any:
    """Return a sortable column that shows an attribute under another title."""
    return admin.display(lambda _, row: show(getattr(row, field)), description=title, ordering=field)


class NewUserForm(UserCreationForm):
    usable_password = UserCreationForm.create_usable_password_field(
        "A user without a password cannot log in, and works only with tokens."
    )


class UserForm(UserChangeForm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        link = '<a href="../password/" class="text-primary-600 dark:text-primary-500">Set a new password</a>'
        self.fields["password"].help_text = mark_safe(f"{link}. That also lifts a lock-out.")


@admin.register(User)
class UserAdmin(DjangoUserAdmin, GuardedAdmin):
    form = UserForm
    add_form_template = GuardedAdmin.change_form_template
    add_form = NewUserForm
    change_password_form = AdminPasswordChangeForm
    list_display = ["username", "role", "member_of", "is_active", "logged_in"]
    list_filter = ["role", "is_active", "groups"]
    autocomplete_fields = ["groups"]
    filter_horizontal = []
    actions = ["deactivate", "activate"]
    deletion_note = "The user’s tokens and destinations go too."
    logged_in = column("last_login", "last login", naturaltime)
    add_fieldsets = [(None, {"fields": ["username", "role", "groups", "usable_password", "password1", "password2"]})]
    fieldsets = [(None, {"fields": ["username", "password", "role", "groups", "is_active", "logged_in"]})]
    help_texts = {
        "username": "Policies refer to a user by name, so it cannot be changed.",
        "groups": "Policies and quotas can apply to a group.",
        "is_active": "Inactive users cannot log in or use tokens. A user with jobs is deactivated, not deleted.",
    }

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).prefetch_related("groups")

    def get_form(self, request: HttpRequest, obj: User | None = None, **options: Any) -> Any:  # type: ignore[override]
        return super().get_form(request, obj, help_texts=self.help_texts, **options)

    def get_fieldsets(self, request: HttpRequest, obj: User | None = None) -> Any:
        mail = ["email", "wants_mail"] if obj and settings.MAIL_URL else ["email"]
        return [*super().get_fieldsets(request, obj), ("Mail", {"fields": mail})]

    def formfield_for_choice_field(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        return super().formfield_for_choice_field(db_field, request, choices=list(ROLES.items()), **options)

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        """Make the name read-only once it is stored, because policies refer to it."""
        if obj is None:
            return []
        # Operators cannot lock themselves out.
        return ["username", "logged_in", *(["role", "is_active"] if obj == request.user else [])]

    def has_delete_permission(self, request: HttpRequest, obj: User | None = None) -> bool:
        return obj is not None and obj != request.user and not obj.jobs.exists()

    def warnings(self, request: HttpRequest, form: forms.BaseModelForm) -> list[str]:
        if not form.instance.pk:
            return []
        user = copy(form.instance)
        user.role = form.cleaned_data.get("role", user.role)
        user.is_active = form.cleaned_data.get("is_active", user.is_active)
        groups = [group.name for group in form.cleaned_data["groups"]]
        warnings = ProposedChange(saved=[user], memberships={user.username: groups}).warnings()
        if user.role == Role.OPERATOR and not user.is_staff and links.usable().filter(user=user).exists():
            warnings.append(f"The invitation of {user} will stop working. Invite them again, as an operator.")
        return warnings

    def deletion_warnings(self, request: HttpRequest, users: Sequence[User]) -> list[str]:
        return ProposedChange(deleted=users).warnings()

    @admin.display(description="groups")
    def member_of(self, user: User) -> str:
        return ", ".join(group.name for group in user.groups.all())

    @admin.action(description="Deactivate selected users")
    def deactivate(self, request: HttpRequest, users: QuerySet[User]) -> HttpResponse | None:
        others = users.exclude(username=request.user.get_username())
        change = ProposedChange(saved=[User(pk=user.pk, is_active=False) for user in others])
        if question := ask_first(request, change.warnings(), heading="Not deactivated yet", action="Deactivate anyway"):
            return admin_page(
                request, "admin/deactivation.html", "Deactivate users", opts=self.opts, question=question, users=users
            )
        if users.filter(username=request.user.get_username()).exists():
            self.message_user(request, "You cannot deactivate yourself.", messages.WARNING)
        self._set_active(request, others, active=False)
        return None

    @admin.action(description="Activate selected users")
    def activate(self, request: HttpRequest, users: QuerySet[User]) -> None:
        self._set_active(request, users, active=True)

    def _set_active(self, request: HttpRequest, users: QuerySet[User], *, active: bool) -> None:
        selected = users.count()
        changing = list(users.exclude(is_active=active).values_list("pk", flat=True))
        with transaction.atomic():
            end_links_and_sessions(changing)
            with watching(User, changing):
                changed = User.objects.filter(pk__in=changing).update(is_active=active)
        self.report_state(request, "active" if active else "inactive", changed=changed, selected=selected)


class GroupForm(forms.ModelForm):
    members = forms.ModelMultipleChoiceField(
        User.objects.order_by("username"), required=False, widget=UnfoldAdminSelect2MultipleWidget
    )

    class Meta:
        model = Group
        fields = ["name"]

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.instance.pk:
            self.initial["members"] = list(self.instance.user_set.all())

    def clean_name(self) -> str:
        if other := groups_by_name().get(self.cleaned_data["name"]):
            raise forms.ValidationError(f"There is already a group named {other.name}.")
        return self.cleaned_data["name"]


@admin.register(Group)
class GroupAdmin(GuardedAdmin):
    form = GroupForm
    fields = ["name", "members"]
    list_display = ["name", "size"]
    search_fields = ["name"]
    ordering = ["name"]
    size = column("size", "members")
    deletion_note = "The members stay users."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return super().get_queryset(request).annotate(size=Count("user"))

    def get_readonly_fields(self, request: HttpRequest, obj: Group | None = None) -> list[str]:
        """Make the name read-only once it is stored, because policies refer to it."""
        return ["name"] if obj else []

    def warnings(self, request: HttpRequest, form: forms.BaseModelForm) -> list[str]:
        name = form.instance.name or form.cleaned_data["name"]
        members = set(form.cleaned_data["members"])
        moving = members.symmetric_difference(User.objects.filter(groups__name=name))
        memberships = {}
        for user in User.objects.filter(pk__in=[user.pk for user in moving]).prefetch_related("groups"):
            groups = {group.name for group in user.groups.all()}
            memberships[user.username] = groups | {name} if user in members else groups - {name}
        return ProposedChange(memberships=memberships).warnings()

    def deletion_warnings(self, request: HttpRequest, groups: Sequence[Group]) -> list[str]:
        return ProposedChange(deleted=groups).warnings()

    def save_related(self, request: HttpRequest, form: GroupForm, formsets: Any, change: bool) -> None:
        form.instance.user_set.set(form.cleaned_data["members"])


@admin.register(Token)
class TokenAdmin(GuardedAdmin):
    """Deleting a token revokes it."""

    fields = list_display = ["prefix", "name", "user", "role", "node", "cluster", "created"]
    list_filter = ["role"]
    list_select_related = ["user"]
    search_fields = ["user__username", "name", "prefix", "node", "cluster"]
    created = column("created_at", "created", naturaltime)
    deletion_verb = "Revoke"
    deletion_done = "Revoked"
    deletion_note = "Whatever uses a revoked token stops working."

    def name_of(self, token: Token) -> str:
        return f"the {token} ({token.name or token.prefix})"

    def add_view(self, request: HttpRequest, *args: Any, **options: Any) -> HttpResponse:
        return redirect("tokens")

    def has_change_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        return False


@admin.register(AccessAttempt)
class FailedLoginAdmin(GuardedAdmin):
    """Deleting a row lifts its lock."""

    list_display = ["username", "address", "failures", "last_failure"]
    list_display_links = None
    search_fields = ["username"]
    address = column("ip_address", "from")
    failures = column("failures_since_start", "failures")
    last_failure = column("attempt_time", "last failure", naturaltime)
    deletion_verb = "Forget"
    deletion_done = "Forgot"
    deletion_note = "That lifts the lock, if there is one."

    def name_of(self, attempt: AccessAttempt) -> str:
        return f"the failed logins of {attempt.username} from {attempt.ip_address}"

    def delete_queryset(self, request: HttpRequest, attempts: QuerySet[AccessAttempt]) -> None:
        for attempt in attempts:
            record_forgotten(attempt)
        attempts.delete()

    def change_view(self, request: HttpRequest, *args: Any, **options: Any) -> HttpResponse:
        """Redirect to the list, which already shows every field."""
        if request.method == "POST":
            raise PermissionDenied
        return redirect(self.url_of("changelist"))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: AccessAttempt | None = None) -> bool:
        return False
