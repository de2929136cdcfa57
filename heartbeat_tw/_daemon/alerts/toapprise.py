"""Sends the text of alerts through Apprise, to a chat, a mailbox or a pager."""

import re
from threading import Thread
from typing import Any

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType, OverflowMode
from twisted.internet.defer import Deferred

from heartbeat_tw._daemon.alerts.interfaces import NotAccepted
from heartbeat_tw._daemon.alerts.post import Post
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.record import DOWN

TIMEOUT = 120  # Apprise limits each socket operation, but a message may take many


class AppriseTarget:
    room = 1_000_000  # Only the text is sent, so a message can cover more alerts than JSON does.

    def __init__(self, key: str, url: str, reactor: Any) -> None:
        # With these, Apprise works in the calling thread. Its own pool would hold up an exit.
        asset = AppriseAsset(async_mode=False, service_timeout=0)
        asset.app_id = asset.app_desc = "heartbeat"
        service = Apprise.instantiate(url, asset)
        if service is None:
            raise ValueError("Apprise does not know its scheme, or finds it malformed")
        if service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.SPLIT  # or a long text is refused for ever
        self.key = key
        self._apprise = Apprise(service, asset)
        self._reactor = reactor

    async def send(self, post: Post, timer: HashedWheelTimer) -> None:
        anyDown = any(alert["state"] == DOWN for alert in post.latest().values())
        kind = NotifyType.FAILURE if anyDown else NotifyType.SUCCESS
        message = post.text(_literal), post.title(_literal), kind
        sent: Deferred[str | None] = Deferred()  # Once cancelled, it ignores a late result.

        def run() -> None:
            self._reactor.callFromThread(sent.callback, self._notify(*message))

        # Not the reactor's pool: neither an exit nor a name look-up should wait for this thread.
        Thread(target=run, name="apprise", daemon=True).start()
        if cause := await sent.addTimeout(TIMEOUT, timer, lambda *_: "TimeoutError"):
            raise NotAccepted(cause)

    def _notify(self, text: str, title: str, kind: NotifyType) -> str | None:
        """What went wrong, if anything. Apprise reports its errors, and does not raise them."""
        result = self._apprise.notify(text, title, kind, body_format=NotifyFormat.TEXT)
        if result:
            return None
        # Its messages can hold parts of the URL, so only a status is taken from them.
        said = " ".join(entry.message for entry in result.logs())
        status = re.search(r"\berror=(\d{3})\b", said)
        return f"status {status[1]}" if status else "Apprise could not send it"


def _literal(text: str) -> str:
    """Apprise escapes markup. A zero-width space undoes `@everyone` and `<!channel>`."""
    return text.replace("@", "@\u200b").replace("<", "<\u200b")
