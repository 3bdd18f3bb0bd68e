"""The `headroom` command. A subcommand is imported only when it runs, so the clients start without Django."""

from importlib.util import find_spec
from pkgutil import resolve_name

import click

from headroom import __version__
from headroom.client.failures import InvalidInput

CLIENT = {
    "login": "headroom.client.commands.login:login",
    "logout": "headroom.client.commands.login:logout",
    "nodes": "headroom.client.commands.nodes:nodes",
    "limits": "headroom.client.commands.limits:limits",
    "jobs": "headroom.client.commands.jobs:jobs",
    "check": "headroom.client.commands.jobs:check",
    "submit": "headroom.client.commands.jobs:submit",
    "run": "headroom.client.commands.run:run",
    "cancel": "headroom.client.commands.jobs:cancel",
    "finish": "headroom.client.commands.jobs:finish",
    "extend": "headroom.client.commands.jobs:extend",
    "import": "headroom.client.commands.nodes:import_file",
    "agent": "headroom.client.commands.agent:agent",
}
SERVER = {
    "serve": "headroom.cli.serve:serve",
    "user": "headroom.cli.accounts:user",
    "invite": "headroom.cli.invitations:invite",
    "token": "headroom.cli.accounts:token",
    "audit": "headroom.cli.maintenance:audit",
    "backup": "headroom.cli.maintenance:backup",
    "restore": "headroom.cli.maintenance:restore",
    "move": "headroom.cli.maintenance:move",
    "migrate": "headroom.cli.parts:migrate",
    "web": "headroom.cli.web:web",
    "worker": "headroom.cli.parts:worker",
    "beat": "headroom.cli.parts:beat",
    "manifests": "headroom.cli.manifests:manifests",
    "manage": "headroom.cli.maintenance:manage",
}
# The package `headroom-client` has this file, but nothing of the server.
COMMANDS = CLIENT | SERVER if find_spec("headroom.settings") else CLIENT
SECTIONS = {"On any machine, after `login` or with HEADROOM_URL and HEADROOM_TOKEN": CLIENT, "On the server": SERVER}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return resolve_name(COMMANDS[cmd_name])
        if ctx.resilient_parsing:
            return None
        if cmd_name in SERVER:
            raise InvalidInput(
                f"Only the client is installed. For `{cmd_name}`, run `pip install .` in Headroom's checkout."
            )
        raise click.NoSuchCommand(cmd_name, possibilities=COMMANDS, ctx=ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            rows = [
                (name, resolve_name(path).get_short_help_str(100)) for name, path in section.items() if name in COMMANDS
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Shows what is left on every compute node and what a job may ask for, and admits jobs fairly."""
