"""Commands that look after an installation."""

import click

from headroom.cli.startup import load_settings


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run one of Django's commands, as manage.py would."""
    from django.core.management import execute_from_command_line

    load_settings()
    execute_from_command_line(["headroom manage", *arguments])
