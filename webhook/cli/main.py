"""The command group. Each command is imported only when it runs, so that the offline ones start quickly."""

import atexit
import gc
from importlib import import_module

import click

_COMMANDS = (
    "simulate",
    "mutate",
    "explain",
    "status",
    "hosts",
    "capacity",
    "serve",
    "release",
    "doctor",
    "setup",
    "slurm",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        if cmd_name != "serve":
            # Modules and documents last to the end, so looking for cycles among them is in vain. It takes half the
            # time of reading a large document, and Python would do it several times more on its way out.
            gc.disable()
            ctx.call_on_close(gc.enable)
            atexit.register(gc.freeze)
        command: click.Command = getattr(import_module(f"webhook.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="toporoute")
def main() -> None:
    """Run each TPU or GPU job, whole, in the first listed pool that has room.

    Exit status: 0 fine, 1 denied or a check failed, 2 unusable input.
    """
