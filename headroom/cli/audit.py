"""`headroom audit`."""

import click

from headroom.cli.startup import application


@click.command()
def audit() -> None:
    """Recompute the ledger from the jobs. Exits 0 when they agree."""
    with application():
        from jobs.audit import find_mismatches

        mismatches = find_mismatches()
    click.echo("\n".join(mismatches) or "The ledger agrees with the running jobs.")
    raise SystemExit(bool(mismatches))
