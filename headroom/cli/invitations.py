"""Defines `headroom invite`."""

from typing import BinaryIO
from urllib.parse import urljoin

import click

from headroom.cli.startup import django_context

DEFAULT_URL = "http://127.0.0.1:8000"
ROLES = click.Choice(["viewer", "submitter", "operator"], case_sensitive=False)


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--role", type=ROLES, default="submitter", show_default=True, help="The role of new users.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@click.option("--renew", is_flag=True, help="Also replace the links that still work.")
@click.option("--withdraw", is_flag=True, help="End these people's links instead.")
def invite(file: BinaryIO, role: str, dry_run: bool, renew: bool, withdraw: bool) -> None:
    """Print a one-time invitation link for each person in a list.

    FILE, or the standard input, has one person a line: a name, then any groups and an address, as in
    "ann, vision, ann@example.org". Each line of the output is a name, an address and a link, with tabs between them.
    """
    data = file.read()
    with django_context():
        from django.conf import settings
        from django.db import transaction

        from headroom.accounts.invitations.links import InvitationKeys
        from headroom.accounts.invitations.plans import plan_invitations
        from headroom.accounts.invitations.roster import read_roster
        from headroom.accounts.models import Invitation
        from headroom.accounts.users import find_user
        from integrations.imports.contents import decode_text

        text = decode_text(data)
        if withdraw:
            users = [find_user(person.name) for person in read_roster(text).people]
            invitations = Invitation.objects.filter(user__in=users)
            count = invitations.count() if dry_run else invitations.withdraw()
            click.echo(f"{'Would withdraw' if dry_run else 'Withdrew'} {count} invitation(s).")
            return
        keys = InvitationKeys()
        with transaction.atomic():
            plan = plan_invitations(text, role=role, renew=renew)
            invited = [] if dry_run else plan.carry_out(keys)
        for entry in plan.entries:
            joins = f" Joins {', '.join(entry.person.groups)}." if entry.person.groups else ""
            click.echo(f"{entry.person.name}: {entry.outcome}.{joins}", err=not dry_run)
        for note in plan.notes:
            click.echo(note, err=not dry_run)
        for user, link in keys.links(invited):
            click.echo(f"{user}\t{user.email}\t{urljoin(DEFAULT_URL, link)}")
        if invited and not settings.PUBLIC_URL:
            click.echo(
                f"HEADROOM_PUBLIC_URL is not set. Replace {DEFAULT_URL} if people use another address.", err=True
            )
