from twisted.internet.defer import Deferred, maybeDeferred
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._sqlite.journal import SQLiteJournal
from tests.registry.support import Rig
from tests.support.real import scratch


class JournalCase(SynchronousTestCase):
    """The disk is instant, unless `held` is a list: then its jobs wait there."""

    held = None

    def setUp(self):
        self.path = scratch(self) / "state.db"
        self.writes = 0

    def inThread(self, function, *args):
        self.writes += 1
        if self.held is None:
            return maybeDeferred(function, *args)
        self.held.append(turn := Deferred())
        return turn.addCallback(lambda _: function(*args))

    def release(self):
        held, self.held = self.held, None
        for turn in held:
            turn.callback(None)
        self.rig.clock.advance(0)

    def start(self, now=1000, **settings):
        self.journal = SQLiteJournal(str(self.path), self.inThread)
        self.addCleanup(self.journal.close)
        self.rig = Rig(now, self.journal, **settings)
        self.synchronous = self.sql("PRAGMA synchronous")[0][0]
        self.sql("PRAGMA synchronous = OFF")  # No test cuts the power, and each commits often.
        self.rig.clock.advance(0)
        return self.rig

    def crash(self, downFor=0, **settings):
        self.held = None
        self.journal.close()
        return self.start(self.rig.clock.seconds() + downFor, **settings)

    def sql(self, statement):
        return self.journal._database._db.execute(statement).fetchall()
