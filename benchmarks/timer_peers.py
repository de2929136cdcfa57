"""The wheel and its Python peers behind one interface, each used in its own fastest way."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any


def nothing() -> None:
    pass


class Reader:
    def __init__(self, readable: socket.socket, func: Callable[[], None]) -> None:
        self.fileno, self.doRead, self.logPrefix = readable.fileno, func, str


class Twisted:
    """A Twisted `IReactorTime`: the reactor, or a wheel on it."""

    resets = True

    def __init__(self, timer: Callable[[Any], Any] = lambda reactor: reactor) -> None:
        from twisted.internet import reactor

        self.reactor: Any = reactor
        self.callLater = timer(reactor).callLater
        self.stop = self.reactor.crash

    def move(self, calls: list[Any], delays: Sequence[float], func: Any = nothing) -> None:
        for call, delay in zip(calls, delays, strict=True):
            call.reset(delay)

    def soon(self, func: Callable[[], None]) -> None:
        self.reactor.callLater(0, func)

    def whenReadable(self, readable: socket.socket, func: Callable[[], None]) -> None:
        self.reactor.addReader(Reader(readable, func))

    def turn(self) -> None:
        self.reactor.iterate(0)

    def run(self) -> None:
        self.reactor.run(installSignalHandlers=False)


class Replacing:
    """For timers that cannot be reset, and have to be cancelled and made again."""

    resets = False
    callLater: Any

    def move(self, calls: list[Any], delays: Sequence[float], func: Any = nothing) -> None:
        callLater = self.callLater
        for index, delay in enumerate(delays):
            calls[index].cancel()
            calls[index] = callLater(delay, func)


class Asyncio(Replacing):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.callLater, self.soon = loop.call_later, loop.call_soon
        self.whenReadable = loop.add_reader
        self.run, self.stop = loop.run_forever, loop.stop

    def turn(self) -> None:
        self.soon(self.stop)
        self.run()


class Txaio(Replacing, Twisted):
    def __init__(self) -> None:
        import txaio

        super().__init__()
        txaio.use_twisted()
        self.callLater = txaio.make_batched_timer(0.1).call_later


def wheel() -> Twisted:
    from heartbeat_tw import HashedWheelTimer

    return Twisted(lambda reactor: HashedWheelTimer(clock=reactor))


def plainWheel() -> Twisted:
    os.environ["HEARTBEAT_BUILD"] = "plain"
    return wheel()


def wheelReactor() -> Twisted:
    from twisted.internet import reactor

    from heartbeat_tw import installWheel

    installWheel(reactor)
    return Twisted()


def uvloop() -> Asyncio:
    import uvloop

    return Asyncio(uvloop.new_event_loop())


PEERS: dict[str, Callable[[], Any]] = {
    "wheel": wheel,
    "wheel, plain build": plainWheel,
    "reactor with installWheel": wheelReactor,
    "reactor": Twisted,
    "asyncio": lambda: Asyncio(asyncio.new_event_loop()),
    "uvloop": uvloop,
    "txaio": Txaio,
}
