"""Defines `headroom manifests`, from the parts and options that the integrations declare."""

from pkgutil import resolve_name
from typing import Any

import click

from headroom.cli.startup import load_settings
from integrations.registry import INTEGRATIONS

DECLARED = [integration.manifests for integration in INTEGRATIONS if integration.manifests]
BY_PART = {part: declared for declared in DECLARED for part in declared.parts}
OPTIONS = {option.name: option for declared in reversed(DECLARED) for option in declared.options}
"""An option that two systems take is described by the first."""


@click.command(params=list(OPTIONS.values()))
@click.argument("part", type=click.Choice(list(BY_PART)), default="all")
def manifests(part: str, **options: Any) -> None:
    """Print what another system needs to work with Headroom, such as Kubernetes manifests or Slurm's hook.

    Run it with the server's settings: a webhook's address holds a secret that follows from them.
    """
    import django
    from django.core.exceptions import ImproperlyConfigured

    load_settings()
    django.setup()
    declared = BY_PART[part]
    own_options = {str(option.name): options[str(option.name)] for option in declared.options}
    try:
        click.echo(resolve_name(declared.render)(part, **own_options), nl=False)
    except ImproperlyConfigured as error:  # An option such as --url is checked as the setting that it stands for.
        raise click.UsageError(str(error)) from None
