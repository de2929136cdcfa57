"""
The command line. Each command imports its own module, so that `--help` loads no network code, and
`run` starts its job before any is loaded.
"""

import re
import signal
import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from io import TextIOWrapper
from os import environ
from typing import Any, TypeVar

import click

from heartbeat_tw._cli.child import WrappedCommand, exitLike, onSignals
from heartbeat_tw._cli.settings import (
    DEFAULT_URL,
    UNHEALTHY,
    BadSetting,
    CommandFailed,
    CommandSettings,
)
from heartbeat_tw._wire.record import DEFAULT_TTL, STATES, parseChange
from heartbeat_tw._wire.values import BadInput, checkName, parseDuration

T = TypeVar("T")
Function = Callable[..., None]

_SHARED_OPTIONS = [
    click.option(
        "--url",
        multiple=True,
        metavar="URL",
        help=f"A daemon; repeat it for failover. Default: $HEARTBEAT_URL, or {DEFAULT_URL}.",
    ),
    click.option(
        "--token-file",
        metavar="FILE",
        help="A file whose first token is used. Default: $HEARTBEAT_TOKEN_FILE.",
    ),
    click.option(
        "--ca-file",
        metavar="FILE",
        help="The authorities to trust for https. Default: $HEARTBEAT_CA_FILE, or the system's.",
    ),
    click.option(
        "--timeout", metavar="T", help="The silence after which a daemon is given up. Default: 5s."
    ),
    click.option("--json", is_flag=True, help="Write JSON, for a script."),
]


def _sharedOptions(function: Function) -> Function:
    for option in reversed(_SHARED_OPTIONS):
        function = option(function)
    return function


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="heartbeat_tw")
@_sharedOptions
def main(**shared: object) -> None:
    """
    Use a heartbeat registry from a shell.

    Exit statuses: 0 done; 1 refused, or failed; 2 bad usage; 3 no daemon could serve it;
    4 unhealthy, for `ls --check`. `run` and `announce` exit as their command does.
    """
    if isinstance(sys.stdout, TextIOWrapper):  # a member's name may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    onSignals([signal.SIGINT], lambda number: exitLike(-number))


class _Command(click.Command):
    """Where it wraps a COMMAND, every word from that one's name on is that one's own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, click.Argument)]
        if arguments[-1].nargs == -1:
            options = [each for each in self.params if isinstance(each, click.Option)]
            withValue = {name for each in options if not each.is_flag for name in each.opts}
            words, seen = enumerate(args), 0
            for index, word in words:
                if word == "--":
                    break
                if word in withValue:
                    next(words, None)
                elif not word.startswith("-") and (seen := seen + 1) == len(arguments):
                    return super().parse_args(ctx, [*args[:index], "--", *args[index:]])
        return super().parse_args(ctx, args)


def _command(function: Function) -> click.Command:
    """The shared options may stand before or after its name. It gets them as `CommandSettings`."""

    @wraps(function)
    def withSettings(**options: Any) -> None:
        before = click.get_current_context().find_root().params

        def take(name: str) -> Any:
            return options.pop(name) or before[name]

        urls = " ".join(take("url")) or environ.get("HEARTBEAT_URL", "")
        try:
            settings = CommandSettings(
                re.findall(r"[^\s,]+", urls) or [DEFAULT_URL],
                take("token_file") or environ.get("HEARTBEAT_TOKEN_FILE") or None,
                take("ca_file") or environ.get("HEARTBEAT_CA_FILE") or None,
                parseDuration("--timeout", take("timeout") or "5", least=0.3, most=90),
                take("json"),
            )
            for name in ("service", "id"):
                if options.get(name) is not None:
                    checkName(name, options[name])
            function(settings, **options)
        except BadInput as error:
            raise BadSetting(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly, since `head` has had enough
        except OSError as error:  # such as a full disk under standard output
            raise CommandFailed(error.strerror or str(error)) from None

    command = main.command(cls=_Command)(withSettings)
    for option in _SHARED_OPTIONS:
        option(command)
    return command


def _perform(
    settings: CommandSettings, action: Callable[..., Coroutine[Any, Any, T]], *args: Any
) -> T:
    from heartbeat_tw._cli.daemons import Daemons, runToEnd

    daemons = Daemons(settings)
    return runToEnd(lambda: action(daemons, *args))


def _metadata(context: object, option: object, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


_meta = click.option(
    "--meta", multiple=True, metavar="KEY=VALUE", callback=_metadata, help="May be repeated."
)


@_command
@click.argument("service", required=False)
@click.argument("id", required=False)
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(STATES, case_sensitive=False),
    help="Only members in this state; may be repeated.",
)
@click.option("--check", is_flag=True, help="Exit with 4 if none is up, or any is down.")
@click.option("--wait", metavar="T", help="First wait up to this long for --check to pass.")
def ls(
    settings: CommandSettings,
    service: str | None,
    id: str | None,
    states: tuple[str, ...],
    check: bool,
    wait: str | None,
) -> None:
    """List the services, or their members."""
    from heartbeat_tw._cli import listing

    if wait and not check:
        raise click.UsageError("--wait goes with --check")
    seconds = parseDuration("--wait", wait) if wait else 0
    healthy = _perform(settings, listing.show, service, id, states, check, seconds)
    if check and not healthy:
        exitLike(UNHEALTHY)


@_command
@click.argument("service", required=False)
@click.argument("id", required=False)
@click.option("--limit", type=click.IntRange(0), default=100, help="Default: 100. 0 is no limit.")
def history(settings: CommandSettings, service: str | None, id: str | None, limit: int) -> None:
    """List outages, newest first."""
    from heartbeat_tw._cli import listing

    _perform(settings, listing.showHistory, service, id, limit)


@_command
@click.argument("service", required=False)
@click.option(
    "--exec",
    "command",
    metavar="COMMAND",
    help="A shell command to run after each burst of changes. It reads a line for each member in "
    "rotation: ADDRESS, ID and SERVICE, with tabs between.",
)
def watch(settings: CommandSettings, service: str | None, command: str | None) -> None:
    """Show the members, and then each change."""
    from heartbeat_tw._cli import watching

    _perform(settings, watching.watch, service, command)
    exitLike(CommandFailed.exit_code)


@_command
@click.argument("service")
@click.argument("id")
@click.argument("command", nargs=-1, required=True)
@click.option("--ttl", metavar="T", help="It is down if no run succeeds for this long.")
@click.option("--cron", metavar="EXPRESSION", help="It is down if it misses one of these times.")
@click.option("--tz", metavar="ZONE", help="The time zone of --cron. Default: this machine's.")
@click.option("--grace", metavar="T", help="How late a run may start, and how long it may take.")
@_meta
def run(settings: CommandSettings, command: tuple[str, ...], **job: Any) -> None:
    """
    Run a job, and report its start and its end.

    Options go before COMMAND. It runs whether or not the registry can be reached.
    """
    if job["ttl"] and job["cron"]:
        raise click.UsageError("give --ttl or --cron, not both")
    if job["tz"] and not job["cron"]:
        raise click.UsageError("--tz goes with --cron")
    child = WrappedCommand(command)
    from heartbeat_tw._cli import jobs

    jobs.report(settings, jobs.JobOptions(**job), child)
    exitLike(child.wait())


@_command
@click.argument("service")
@click.argument("id")
@click.argument("command", nargs=-1)
@click.option("--address", metavar="HOST:PORT", help="Where clients reach it.")
@click.option(
    "--ttl",
    metavar="T",
    default=str(DEFAULT_TTL),
    help=f"The silence after which it is down. Default: {DEFAULT_TTL}s.",
)
@click.option("--check", metavar="COMMAND", help="A shell command that must pass before each beat.")
@_meta
def announce(
    settings: CommandSettings,
    service: str,
    id: str,
    command: tuple[str, ...],
    address: str | None,
    ttl: str,
    check: str | None,
    meta: dict[str, str],
) -> None:
    """
    Keep a member up while COMMAND lives and its check passes.

    Options go before COMMAND. With none, it goes on until it is stopped by a signal.
    """
    from heartbeat_tw._cli import announcing

    record = {"address": address, "ttl": parseDuration("--ttl", ttl, least=0.3), "meta": meta}
    parseChange(record.items())  # so that a mistake is named before anything is started
    exitLike(_perform(settings, announcing.announce, service, id, record, check, command))


@_command
@click.argument("service")
@click.argument("id", required=False)
@click.option("--for", "duration", metavar="T", help="Default: until it is resumed.")
@click.option("--reason", metavar="TEXT")
def drain(
    settings: CommandSettings,
    service: str,
    id: str | None,
    duration: str | None,
    reason: str | None,
) -> None:
    """Take a member or a service out of rotation, with no alert."""
    from heartbeat_tw._cli import changing

    _perform(settings, changing.drain, service, id, duration, reason)


@_command
@click.argument("service")
@click.argument("id", required=False)
def resume(settings: CommandSettings, service: str, id: str | None) -> None:
    """End a drain."""
    from heartbeat_tw._cli import changing

    _perform(settings, changing.resume, service, id)


@_command
@click.argument("service")
@click.argument("id")
@click.option("--address", metavar="HOST:PORT", help="Only if it is at this address.")
def leave(settings: CommandSettings, service: str, id: str, address: str | None) -> None:
    """Unlist a member, until its next beat."""
    from heartbeat_tw._cli import changing

    _perform(settings, changing.leave, service, id, address)


@_command
@click.argument("file")
def backup(settings: CommandSettings, file: str) -> None:
    """Save a snapshot to FILE, or to standard output for -."""
    from heartbeat_tw._cli import snapshots

    _perform(settings, snapshots.backup, file)


@_command
@click.argument("file")
def restore(settings: CommandSettings, file: str) -> None:
    """Load a snapshot from FILE, or from standard input for -."""
    from heartbeat_tw._cli import snapshots

    _perform(settings, snapshots.restore, file)
