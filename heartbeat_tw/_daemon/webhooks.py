"""Delivers one webhook's queue: one POST at a time, repeated until it is accepted."""

import hashlib
import html
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from hyperlink import URL
from twisted.application.internet import backoffPolicy
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.protocol import Protocol
from twisted.internet.task import deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure
from twisted.web.http_headers import Headers

from heartbeat_tw._daemon.fetch import quietClient
from heartbeat_tw._registry.outbox import Outbox
from heartbeat_tw._wire.record import DOWN, UP, toJSON

TIMEOUT = 10
GATHER = 0.25  # seconds to wait for more alerts, since deaths come together
SPACING = 1.0  # seconds between posts that are not full, which is what chat services allow
MAX_POST = 250_000  # characters of alerts
_NAMED = 10

_log = Logger(namespace="heartbeat_tw.webhooks")


class Webhook:
    def __init__(self, url: URL, number: int, reactor: Any, clock: IReactorTime) -> None:
        self.key = hashlib.sha256(url.to_text(True).encode()).hexdigest()[:16]
        self._url = url.replace(userinfo="")
        user, _, password = url.userinfo.partition(":")
        self._auth = (unquote(user).encode(), unquote(password).encode()) if user else None
        self._number = number
        self._clock = clock
        self._client = quietClient(reactor)
        self._backoff = backoffPolicy(initialDelay=0.25, factor=2, maxDelay=60)
        self._maxPost = MAX_POST
        self._reportedDropped = 0
        self._sending: Deferred[Any] | None = None
        self._stopped = False

    def start(self, outbox: Outbox) -> None:
        self._outbox, self._queue = outbox, outbox.queues[self.key]
        self._queue.onAlerts = self._wake
        self._wake()

    def _wake(self) -> None:
        if self._queue.alerts and not self._stopped and (not self._sending or self._sending.called):
            self._sending = Deferred.fromCoroutine(self._sendAll())
            self._sending.addErrback(Failure.trap, CancelledError)

    def stop(self) -> None:
        self._stopped = True
        if self._sending:
            self._sending.cancel()

    async def _sendAll(self) -> None:
        await deferLater(self._clock, GATHER)
        failures = 0
        while self._queue.alerts and not self._stopped:
            batch, dropped = self._batch(), self._queue.dropped
            full = len(batch) < len(self._queue.alerts)
            body = _payload([text for _, text in batch], dropped - self._reportedDropped)
            if problem := await self._post(body):
                failures += 1
                pause = self._backoff(min(failures, 16))
                _log.warn(
                    "webhook {number} failed ({problem}); trying again in {pause:.1f} s",
                    number=self._number,
                    problem=problem,
                    pause=pause,
                )
            else:
                failures, pause, self._reportedDropped = 0, 0 if full else SPACING, dropped
                self._outbox.delivered(self.key, batch[-1][0])
            await deferLater(self._clock, pause)

    def _batch(self) -> list[tuple[int, str]]:
        batch: list[tuple[int, str]] = []
        room = self._maxPost
        for alert in self._queue.alerts:
            room -= len(alert[1])
            if room < 0 and batch:
                break
            batch.append(alert)
        return batch

    async def _post(self, body: bytes) -> str | None:
        """What went wrong, in words that do not hold the URL."""
        try:
            response: Any = await self._client.post(
                self._url,
                data=body,
                headers=Headers({"Content-Type": ["application/json"]}),
                auth=self._auth,
                allow_redirects=False,
                unbuffered=True,
            ).addTimeout(TIMEOUT, self._clock, _timedOut)
        except Exception as error:
            if self._stopped:
                raise CancelledError from None
            causes = [reason.type for reason in getattr(error, "reasons", ())] or [type(error)]
            return f"{causes[0].__module__}.{causes[0].__name__}".removeprefix("builtins.")
        response.deliverBody(_Unwanted())
        if response.code == 413:
            self._maxPost = len(body) // 2
        return None if 200 <= response.code < 300 else f"status {response.code}"


def _timedOut(result: object, timeout: float) -> None:
    raise TimeoutError


class _Unwanted(Protocol):
    """Only the status counts, and a body could be endless."""

    def connectionMade(self) -> None:
        self.transport.stopProducing()  # type: ignore[union-attr]


def _payload(alerts: Sequence[str], dropped: int) -> bytes:
    events = json.loads(f"[{','.join(alerts)}]")
    counts = Counter(event["state"] for event in events)
    lines = [
        f"{_literal(event['service'])} {_literal(event['id'])} "
        + ("is down" if event["state"] == DOWN else "has recovered")
        for event in events[:_NAMED]
    ]
    if len(events) > _NAMED:
        lines.append(f"... in all, {counts[DOWN]} down and {counts[UP]} recovered")
    if dropped:
        lines.append(f"{dropped} earlier alerts were dropped, as the queue was full")
    return toJSON({"text": "\n".join(lines), "events": events, "dropped": dropped}).encode()


def _literal(name: str) -> str:
    """A name that a chat service shows as it is, and not as a link or a mention."""
    return "`" + html.escape(name, quote=False).replace("`", "'") + "`"
