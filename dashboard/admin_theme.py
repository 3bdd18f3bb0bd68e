"""Sets the admin's look and navigation, as django-unfold's settings."""

from typing import Any

from django.templatetags.static import static
from django.urls import reverse_lazy

from integrations.registry import ADMIN_PAGES


def entry(title: str, icon: str, url_name: str, about: str) -> dict[str, Any]:
    """Return a link for the sidebar and the admin's first page. `icon` names a Material Symbol."""
    return {"title": title, "icon": icon, "link": reverse_lazy(url_name), "about": about}


def shades(colours: str) -> dict[str, str]:
    return dict(zip(["50", *map(str, range(100, 1000, 100)), "950"], colours.split(), strict=True))


FLEET = [
    entry("Fleet page", "monitoring", "fleet", "What is left on every node.") | {"active": False},
    entry("Nodes", "dns", "admin:nodes_node_changelist", "Capacity, labels, sources and draining."),
    entry("Policies", "rule", "admin:policies_policy_changelist", "What a job may ask for, and who may hold how much."),
    entry("What if?", "science", "what_if", "Which limits to set, and what more hardware would buy."),
    entry("Notices", "notifications", "admin:dashboard_destination_changelist", "Who is told of trouble, and where."),
    entry("Changes", "history", "admin:changes_change_changelist", "Who changed what, and deleted policies."),
    entry("Import", "upload_file", "import_file", "Nodes, limits and past jobs, from a sheet or another system."),
    *(
        entry(page.title, page.icon, page.name, page.description) | {"permission": page.listed_if or None}
        for page in ADMIN_PAGES
    ),
]
PEOPLE = [
    entry("Users", "person", "admin:accounts_user_changelist", "Roles, passwords and groups."),
    entry("Invitations", "person_add", "admin:accounts_invitation_changelist", "Paste names, and get a link for each."),
    entry("Single sign-on", "badge", "admin:accounts_identity_changelist", "Who signs in as whom, and who waits.")
    | {"permission": "headroom.accounts.sso.admin.is_turned_on"},
    entry("Groups", "group", "admin:auth_group_changelist", "Teams that policies and quotas can name."),
    entry("API tokens", "key", "admin:accounts_token_changelist", "Everyone’s tokens. Delete one to revoke it."),
    entry("Failed logins", "lock", "admin:axes_accessattempt_changelist", "Delete a row to lift its lock."),
]

UNFOLD = {
    "SITE_TITLE": "Headroom",
    "SITE_HEADER": "Headroom",
    "SITE_SUBHEADER": "Admin",
    "SITE_URL": reverse_lazy("fleet"),
    "SITE_ICON": lambda request: static("logo.svg"),
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": lambda request: static("logo.svg")}],
    "ACCOUNT": {"navigation": [{"title": "Change password", "link": reverse_lazy("password_change")}]},
    "SIDEBAR": {"navigation": [{"title": "Fleet", "items": FLEET}, {"title": "People", "items": PEOPLE}]},
    "COLORS": {
        "base": shades("#f6f7f9 #f0f2f6 #e3e7ed #cbd2de #97a2b5 #5b6678 #465162 #333d4d #222c3d #141b28 #0c111b"),
        "primary": shades("#edf2fe #dde7fd #c2d4fb #a7c1ff #8fb0ff #6f96f2 #2f5fd8 #2a57c9 #22449b #1a2848 #121c33"),
    },
}
