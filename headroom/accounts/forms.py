from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm, UsernameField
from django.contrib.auth.password_validation import validate_password

from headroom.accounts.models import Role, User
from headroom.accounts.tokens import effective_role

ROLES = {
    Role.VIEWER.value: "Viewer: reads and checks",
    Role.SUBMITTER.value: "Submitter: also submits jobs",
    Role.OPERATOR.value: "Operator: does everything",
    Role.AGENT.value: "Agent: reports one node or cluster",
}


def new_password_field(label: str, **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(label=label, strip=False, max_length=1000, widget=widget, **options)


def role_field() -> forms.ChoiceField:
    choices = [(role, text) for role, text in ROLES.items() if role != Role.AGENT]
    return forms.ChoiceField(
        choices=choices, initial=Role.SUBMITTER, help_text="An account that exists keeps its role."
    )


class LoginForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": "That name and password do not match."}


class SetupForm(forms.Form):
    """A name and a new password, typed twice."""

    username = UsernameField(
        max_length=150, validators=[User.username_validator], widget=forms.TextInput({"autofocus": True})
    )
    password = new_password_field("Password", validators=[validate_password], help_text="At least 8 characters.")
    again = new_password_field("Password again")

    def clean_again(self) -> str:
        again = self.cleaned_data["again"]
        if self.cleaned_data.get("password", again) != again:
            raise forms.ValidationError("The two passwords differ.")
        return again


class TokenForm(forms.Form):
    """A form whose cleaned data are the keyword arguments of `issue_token`."""

    name = forms.CharField(max_length=100, required=False, help_text="What it is for, such as “laptop” or “Grafana”.")
    role = forms.ChoiceField()
    node = forms.CharField(max_length=253, required=False, help_text="For an agent’s token only: the node it reports.")
    cluster = forms.CharField(max_length=64, required=False, help_text="Or the Slurm cluster, by its ClusterName.")

    def __init__(self, *args: Any, user: User, for_agents: bool = True, **options: Any) -> None:
        super().__init__(*args, **options)
        roles = {role: text for role, text in ROLES.items() if effective_role(role, user.role) == role}
        if not for_agents:
            roles.pop(Role.AGENT, None)
        initial = effective_role(Role.SUBMITTER, user.role)
        self.fields["role"] = forms.ChoiceField(choices=list(roles.items()), initial=initial)
        if Role.AGENT not in roles:
            del self.fields["node"], self.fields["cluster"]
