"""The `streamcm` command, and how errors leave it."""

import sys
import traceback
from typing import Any

import click

import streamcm
from streamcm.cli import (
    check,
    compare,
    correcting,
    counting,
    demo,
    explain,
    metrics,
    options,
    output,
    report,
    rows,
    upkeep,
)
from streamcm.errors import InputError
from streamcm.text import printable


class _Refusal(click.ClickException):
    exit_code = 2

    def show(self, file: Any = None) -> None:
        with output.if_anyone_reads():
            super().show(file)


class _Crash(_Refusal):
    exit_code = 70  # EX_SOFTWARE: Python's own 1 would read as an alarm


class _Interruption(_Refusal):
    exit_code = 130


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            command = (error.ctx or ctx).command_path
            raise _Refusal(f"{printable(error.format_message())} See '{command} --help'.") from None
        except (InputError, OSError, ModuleNotFoundError) as error:
            # `check` guards its own output, so there the pipe is another, and 0 would say "ok".
            if isinstance(error, BrokenPipeError) and ctx.invoked_subcommand != "check":
                return output.discard()
            subcommand = self.commands.get(ctx.invoked_subcommand or "", self)
            raise _Refusal(printable(options.with_flags(_cause(error), subcommand))) from None
        except KeyboardInterrupt, click.Abort:
            raise _Interruption("interrupted") from None
        except click.ClickException, click.exceptions.Exit:
            raise
        except Exception as error:
            if sys.flags.dev_mode:
                traceback.print_exc()
            what = "out of memory" if isinstance(error, MemoryError) else printable(repr(error))
            raise _Crash(f"streamcm failed: {what}. PYTHONDEVMODE=1 shows where.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if type(error).__name__ == "DamagedError":
        return f"{error}. To recover the rest: streamcm merge NEW_STORE STORE --skip-damaged"
    return str(error)


@click.group(
    cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(streamcm.__version__, prog_name="streamcm")
def main() -> None:
    """What a production model's precision and recall really are, over time.

    Start with `streamcm demo`. A STORE is a folder or s3://bucket/prefix. Bad input exits with 2
    and changes nothing.
    """


for _command in (
    demo.demo,
    counting.matrix,
    counting.ingest,
    counting.label,
    metrics.metrics,
    check.check,
    explain.explain,
    compare.compare,
    rows.rows,
    report.report,
    report.serve,
    correcting.info,
    correcting.delete,
    correcting.forget,
    correcting.alter,
    upkeep.merge,
    upkeep.compact,
    upkeep.prune,
    upkeep.export,
):
    main.add_command(_command)
