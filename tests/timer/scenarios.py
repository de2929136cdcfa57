"""Programs for test_reactor.py, which need a process and a reactor of their own."""

import json
import os
import sys
import threading
import time

from heartbeat_tw._timer import installWheel, sharedTimer


def wallClockStep(reactor, step):
    """Like twistd: make the wheel, fork, and run. Then set the wall clock `step` seconds on."""
    timer, offset, started = sharedTimer(), [0.0], time.monotonic()
    reactor.seconds = lambda: time.time() + offset[0]

    def stepClock():
        offset[0] = float(step)

    def report():
        result = {
            "after": time.monotonic() - started,
            "epochError": timer.seconds() - reactor.seconds(),
            "due": distant.getTime() - timer.seconds(),
            "threadsAtFork": threads,
        }
        print(json.dumps(result), flush=True)
        os._exit(0)

    distant = timer.callLater(100, print)
    timer.callLater(0.6, report)
    threads = threading.active_count()
    if os.fork():
        os.wait()
        return
    threading.Timer(15, os._exit, [1]).start()  # the test can only kill the parent
    reactor.callWhenRunning(stepClock)
    reactor.run()


def wheelStep(reactor, step):
    """The same step, for the reactor's own calls: one made before the wheel, and one after."""
    offset, started = [0.0], time.monotonic()
    reactor.seconds = lambda: time.time() + offset[0]

    def report():
        result = {
            "after": time.monotonic() - started,
            "due": distant.getTime() - reactor.seconds(),
            "threads": threading.active_count(),
        }
        print(json.dumps(result), flush=True)
        reactor.stop()

    reactor.callLater(0.15, lambda: reactor.callLater(0.15, report))
    installWheel(reactor)
    distant = reactor.callLater(100, print)
    offset[0] = float(step)
    reactor.run()


def frozen(reactor):
    """Wait for a stall with only a far-off call pending, and exit with it still pending."""
    timer = sharedTimer()
    timer.callLater(3600, print)

    def look():
        if timer.stalledFor > 0.4:
            print("stalled")
            reactor.stop()
        else:
            reactor.callLater(0.02, look)

    reactor.callLater(0, print, "ready")
    reactor.callLater(0, look)
    reactor.run()


if __name__ == "__main__":
    from twisted.application.reactors import installReactor

    globals()[sys.argv[2]](installReactor(sys.argv[1]), *sys.argv[3:])
