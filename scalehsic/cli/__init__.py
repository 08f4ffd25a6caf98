"""The command line. Results go to standard output; progress and logs to standard error."""

import atexit
import gc

import click

from scalehsic import __version__, tasks
from scalehsic.cli import setup, workflows
from scalehsic.cli.commands import command_for
from scalehsic.errors import redact


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # click quotes the arguments that it did not expect
            raise click.UsageError(redact(error.format_message()), error.ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, command.get_short_help_str(200)) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)  # click would cut each line short


@click.group(
    cls=_InOrder,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done; 1 failed; 2 bad input; 75 stopped or locked, so run it again.",
)
@click.version_option(__version__, prog_name="scalehsic", message="%(prog)s %(version)s")
def main() -> None:
    """Find dependence, linear or not, in data too large for memory."""
    # Searching all of the libraries' objects, as they are imported and at the end, takes 0.4 s.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


for _name in tasks.TASKS:
    main.add_command(command_for(tasks.find(_name)))
for _command in (*workflows.COMMANDS, *setup.COMMANDS):
    main.add_command(_command)
