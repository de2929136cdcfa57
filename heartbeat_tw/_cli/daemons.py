"""Requests that any of several daemons may serve, and the reactor that they run on."""

import re
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet import reactor as _reactor
from twisted.internet import ssl
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.logger import (
    LogLevel,
    formatEvent,
    globalLogBeginner,
)
from twisted.python.failure import Failure
from twisted.web.client import BrowserLikePolicyForHTTPS

from heartbeat_tw._cli.output import warn
from heartbeat_tw._cli.settings import BadSetting, CommandFailed, CommandSettings, Unreachable
from heartbeat_tw._net.endpoints import describe
from heartbeat_tw._scheduling import backoff
from heartbeat_tw._wire.record import toJSON
from heartbeat_tw.client._api import APIClient, APITarget, Fields, explain, pathOf, targetsFrom
from heartbeat_tw.client._arguments import timerFrom
from heartbeat_tw.client._errors import NotFound, Refused, TryAgain, Unauthorized
from heartbeat_tw.client._token import TokenSource

T = TypeVar("T")

RETRY_FOR = 15  # seconds of `try again`; a cluster takes about 10 to replace a frozen leader

reactor: Any = _reactor

_CERTIFICATE = re.compile(b"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def runToEnd(main: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run the reactor until `main` ends. Signals are left as they are."""
    globalLogBeginner.beginLoggingTo([_showWarning], redirectStandardIO=False)  # type: ignore[list-item]
    outcome: list[T | Failure] = []

    def begin() -> None:
        Deferred.fromCoroutine(main()).addBoth(outcome.append).addBoth(lambda _: reactor.stop())

    reactor.callWhenRunning(begin)
    reactor.run(installSignalHandlers=False)
    if isinstance(outcome[0], Failure):
        outcome[0].raiseException()
    return outcome[0]


def _showWarning(event: dict[str, Any]) -> None:
    if event["log_level"] >= LogLevel.warn:
        failure = event.get("log_failure")
        warn(formatEvent(event) + (f": {failure.value!r}" if failure else ""))


class Daemons:
    """Tries them in order, and then keeps to the one that last answered."""

    def __init__(self, settings: CommandSettings) -> None:
        self.settings = settings
        self.timer = timerFrom(None)
        self.timeout = settings.timeout
        token = TokenSource(None if settings.tokenFile is None else Path(settings.tokenFile))
        tls = None if settings.caFile is None else _trusting(settings.caFile)
        self.targets: dict[str, APITarget] = {}
        for url in settings.urls:
            secure = url.lower().startswith("https:")
            try:
                self.targets |= targetsFrom(reactor, url, token, tls if secure else None)
            except ValueError as error:
                raise BadSetting(str(error)) from None
        self._order = list(self.targets)

    async def ask(
        self, action: Callable[[APIClient], Awaitable[T]], retryFor: float = RETRY_FOR
    ) -> T:
        """
        Do `action` with the first daemon that can. All are tried again, for `retryFor` seconds,
        while one of them says that its trouble will pass.
        """
        until, rounds = self.timer.monotonic() + retryFor, 0
        while True:
            errors: dict[str, Exception] = {}
            for url in self._order:
                api = APIClient(self.targets[url], self.timer, self.timeout)
                try:
                    result = await action(api)
                except CommandFailed:
                    raise
                except Exception as error:
                    errors[url] = explain(error)
                else:
                    self._order = [url, *(other for other in self._order if other != url)]
                    return result
                finally:
                    await api.close()
            passing = any(isinstance(error, TryAgain) for error in errors.values())
            if not passing or self.timer.monotonic() >= until:
                raise _failureFrom(errors, self.settings)
            rounds += 1
            await self.sleep(backoff(rounds, 2))

    async def call(
        self,
        method: str,
        path: str,
        query: Fields | None = None,
        body: Fields | None = None,
    ) -> dict[str, Any]:
        data = None if body is None else toJSON(body).encode()
        return await self.ask(lambda api: api.call(method, path, query, data))

    async def insist(self, request: Callable[[], Awaitable[T]]) -> T:
        """Repeat `request` for up to the timeout, while no daemon can be reached."""
        until, rounds = self.timer.monotonic() + self.settings.timeout, 0
        while True:
            try:
                return await request()
            except Unreachable:
                if (left := until - self.timer.monotonic()) <= 0:
                    raise
            rounds += 1
            await self.sleep(min(backoff(rounds, 1), left))

    async def member(self, service: str, id: str) -> dict[str, Any] | None:
        return await self.ask(lambda api: findMember(api, service, id))

    def sleep(self, seconds: float) -> Deferred[None]:
        return deferLater(self.timer, seconds)


async def findMember(api: APIClient, service: str, id: str) -> dict[str, Any] | None:
    try:
        return await api.call("GET", pathOf("services", service, id))
    except NotFound:
        # Any web server says 404, so make sure that this one is a daemon.
        await api.sample(service)
        return None


def _failureFrom(errors: dict[str, Exception], settings: CommandSettings) -> CommandFailed:
    for error in errors.values():
        if isinstance(error, Unauthorized) and settings.tokenFile is None:
            return CommandFailed("status 401: give --token-file, or set HEARTBEAT_TOKEN_FILE")
        if isinstance(error, Refused):
            return CommandFailed(str(error))
    return Unreachable("; ".join(f"{url}: {describe(error)}" for url, error in errors.items()))


def _trusting(file: str) -> BrowserLikePolicyForHTTPS:
    try:
        blocks = _CERTIFICATE.findall(Path(file).read_bytes())
        authorities = [ssl.Certificate.loadPEM(block) for block in blocks]
    except Exception as error:  # the file's, or OpenSSL's own
        raise BadSetting(f"cannot read the CA file {file}: {error}") from None
    if not authorities:
        raise BadSetting(f"the CA file {file} has no PEM certificate")
    return BrowserLikePolicyForHTTPS(ssl.trustRootFromCertificates(authorities))
