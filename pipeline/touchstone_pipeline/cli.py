"""The `touchstone` command: finds the subcommand, and turns failures into messages and exit codes."""

import errno
import os
import sys
from importlib import import_module
from pkgutil import iter_modules

import click

from touchstone_core.errors import TouchstoneError
from touchstone_core.progress import say
from touchstone_core.startup import spare_garbage_collection
from touchstone_pipeline import commands

# Other system errors may pass, and Slurm jobs try again only after exit code 1.
_MISTAKES = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)
_CURES = {
    errno.ENOSPC: "Free some space and run the same command again; finished work is kept.",
    errno.EDQUOT: "Free some quota and run the same command again; finished work is kept.",
    errno.EROFS: "Choose a folder that you can write to.",
    errno.EACCES: "Check its permissions, or choose another folder.",
}


class _Commands(click.Group):
    """`commands/check_gpu.py` defines `command`, which becomes `touchstone check-gpu`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (module.name for module in iter_modules(commands.__path__))
        return sorted(name.replace("_", "-") for name in modules if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="touchstone-gpt")
def touchstone() -> None:
    """Train and benchmark bilingual financial language models.

    Start with `touchstone run quickstart`.
    """


def main() -> None:
    spare_garbage_collection()
    try:
        code = touchstone.main(prog_name="touchstone", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except click.Abort:
        say("Interrupted. Finished work is kept: run the same command to go on.")
        code = 130
    except TouchstoneError as error:
        say(f"Error: {error}" if error.exit_code <= 2 else str(error))
        code = error.exit_code
    except OSError as error:
        if os.environ.get("TOUCHSTONE_TRACEBACK") or not error.strerror:
            raise
        where = f": {error.filename}" if error.filename else ""
        say(f"Error: {error.strerror}{where}. {_CURES.get(error.errno or 0, '')}".rstrip())
        code = 2 if error.errno in _MISTAKES else 1
    sys.exit(code if isinstance(code, int) else 0)
