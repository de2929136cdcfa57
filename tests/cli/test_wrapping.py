"""`run`, `announce` and `watch`, as real processes."""

import json
import os
import pty
import signal
import sys

from tests.cli.support import CommandCase
from tests.support.real import eventually, freePort, sleep

COUNTS_INTERRUPTS = """
import signal, sys, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
open("ready", "w").close()
while not seen:
    time.sleep(0.01)
time.sleep(0.5)
sys.exit(10 + len(seen))
"""


class RunTests(CommandCase):
    async def test_passesEverythingThroughAndReportsAFailure(self):
        (self.directory / "input").write_text("given\n")
        script = "cat; echo complaint >&2; until [ -e go ]; do sleep 0.05; done; exit 7"
        with (self.directory / "input").open() as stdin:
            run = self.spawn(
                *("run", "cron", "a/b", "--cron", "30 2 * * *", "--grace", "10min"),
                *("--meta", "grace=mine", "--", "sh", "-c", script),
                stdin=stdin,
                env={"TZ": "Asia/Tokyo"},
            )
        job = await self.becomes("cron", "a/b", lambda job: job.get("started"))
        self.assertEqual(job["schedule"], {"cron": "30 2 * * *", "tz": "Asia/Tokyo", "grace": 600})
        self.assertEqual(job["meta"], {"grace": "mine"})
        (self.directory / "go").touch()
        self.assertEqual((await run.exits(), run.output), (7, "given\ncomplaint\n"))
        job = self.daemon.member("cron", "a/b")
        self.assertEqual((job["state"], job["lastFailure"]["exitStatus"]), ("down", 7))

        self.assertEqual(await self.spawn("run", "cron", "a/b", "--ttl", "1day", "true").exits(), 0)
        job = self.daemon.member("cron", "a/b")
        self.assertEqual((job["state"], job["ttl"]), ("up", 86400))
        self.assertIsNone((job.get("schedule") or {}).get("cron"))

    async def test_diesOfTheSignalThatKilledItsJob(self):
        run = self.spawn("run", "cron", "j", "sleep", "30")
        job = await self.becomes("cron", "j", lambda job: job.get("started"))
        self.assertEqual(job["ttl"], 400 * 86400)
        run.process.terminate()
        self.assertEqual(await run.exits(), -signal.SIGTERM)
        self.assertIn("signal 15", self.daemon.member("cron", "j")["lastFailure"]["reason"])

    async def test_controlCReachesTheJobOnce(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        run = self.spawn(
            *("run", "cron", "j", "--", sys.executable, "-c", COUNTS_INTERRUPTS),
            before=("setsid", "--ctty"),
            stdin=theirs,
        )
        await eventually((self.directory / "ready").exists)
        await self.becomes("cron", "j", lambda job: job.get("started"))
        os.write(ours, b"\x03")
        self.assertEqual(await run.exits(), 11)

    async def test_noTroubleStopsTheJob(self):
        troubles = {
            "refused": ("--url", f"http://127.0.0.1:{freePort()}", "--timeout", "0.3"),
            "cannot read the token file": ("--token-file", "missing"),
            "61 * * * *": ("--cron", "61 * * * *"),
        }
        for cause, options in troubles.items():
            result = await self.ctl("run", "cron", "j", *options, "--", "sh", "-c", "exit 5")
            self.assertEqual(result.exit_code, 5)
            self.assertIn(cause, self.onlyError(result))
        result = await self.ctl("run", "cron", "j", str(self.directory / "missing"))
        self.assertEqual((result.exit_code, self.daemon.states("cron")), (127, {"j": "down"}))

    async def test_aMistakeInTheScheduleLosesNeitherTheEarlierOneNorTheRun(self):
        await self.ctl("run", "cron", "j", "--cron", "@daily", "--tz", "UTC", "true")
        mistakes = [("--ttl", "soon"), ("--cron", "* *"), ("--cron", "@hourly", "--tz", "Mars")]
        for status, mistake in enumerate(mistakes, 1):
            result = await self.ctl("run", "cron", "j", *mistake, "sh", "-c", f"exit {status}")
            self.assertIn(mistake[-1], self.onlyError(result))
            job = self.daemon.member("cron", "j")
            self.assertEqual(job["schedule"]["cron"], "@daily")
            self.assertEqual(job["lastFailure"]["exitStatus"], status)

    async def test_aGraceThatIsNoLongerGivenGoes(self):
        await self.ctl("run", "cron", "j", "--ttl", "1d", "--grace", "1m", "true")
        self.assertEqual(self.daemon.member("cron", "j")["schedule"]["grace"], 60)
        await self.ctl("run", "cron", "j", "--ttl", "1d", "true")
        self.assertIsNone(self.daemon.member("cron", "j").get("schedule"))

    async def test_theJobKeepsOptionsThatLookLikeOurs(self):
        job = ("sh", "-c", 'echo "$@" > "$0"', file := self.directory / "arguments")
        own = "--json --timeout 1 -h -- x"
        for command in "run", "announce":
            await self.ctl(command, "--ttl", "1h", "cron", "--json", "j", *job, *own.split())
            self.assertEqual(file.read_text(), own + "\n")
            file.unlink()

    async def test_scriptThatNamesNoInterpreter(self):
        (script := self.directory / "job").write_text('exit "$1"\n')
        script.chmod(0o755)
        self.assertEqual((await self.ctl("run", "cron", "j", script, "6")).exit_code, 6)

    async def test_endIsReportedToADaemonThatComesBack(self):
        await self.daemon.stopListening()
        running = self.ctl("run", "cron", "j", "--ttl", "1h", "true")
        await sleep(0.5)
        self.daemon.listen()
        self.assertIn("start of this run was not reported", self.onlyError(await running))
        job = self.daemon.member("cron", "j")
        self.assertEqual((job["state"], job["ttl"], job.get("started")), ("up", 3600, None))


class AnnounceTests(CommandCase):
    async def test_aCheckThatNeverPassesIsNamed(self):
        announce = self.spawn("announce", "web", "w", "--ttl", "1", "--check", "exit 9")
        await eventually(lambda: "not announcing: the check failed" in announce.output)
        self.assertEqual(self.daemon.states(), {})

    async def test_followsItsCheckAndLeaves(self):
        self.daemon.beat("w", address="old:1", canary="yes")
        announce = self.spawn(
            *("announce", "web", "w", "--address", "new:1", "--ttl", "3", "--meta", "zone=a"),
            *("--check", "touch checked; [ ! -e hang ] || sleep 60; test -e well"),
        )
        await eventually((self.directory / "checked").exists)
        await sleep(0.1)
        self.assertEqual(self.daemon.member("web", "w")["address"], "old:1")
        (self.directory / "well").touch()
        await self.becomes("web", "w", lambda member: member["meta"] == {"zone": "a"})
        (self.directory / "hang").touch()
        await self.becomes("web", "w", lambda member: member["state"] == "stale")
        await announce.says("the check failed: no answer in 1 s")
        (self.directory / "hang").unlink()
        await self.becomes("web", "w", lambda member: member["state"] == "up")
        announce.process.terminate()
        self.assertEqual((await announce.exits(), self.daemon.states()), (0, {}))

    async def test_leavesAsSoonAsItIsToldToStop(self):
        script = "trap 'touch told' TERM; until [ -e go ]; do sleep 0.05; done; exit 9"
        announce = self.spawn("announce", "web", "w", "--", "sh", "-c", script)
        await self.becomes("web", "w", bool)
        announce.process.terminate()
        await eventually(lambda: (self.directory / "told").exists() and not self.daemon.states())
        (self.directory / "go").touch()
        self.assertEqual((await announce.exits(), self.daemon.history("w")), (9, ["up", "left"]))

    async def test_crashIsDownAtOnce(self):
        result = await self.ctl("announce", "web", "w", "--", "sh", "-c", "sleep 0.2; exit 3")
        member = self.daemon.member("web", "w")
        self.assertEqual((result.exit_code, member["state"]), (3, "down"))
        self.assertEqual(member["lastFailure"]["reason"], "exit status 3")

    async def test_itsEndDoesNotHarmItsReplacement(self):
        for status in 0, 3:
            self.daemon.leave("w")
            go = self.directory / f"go{status}"
            script = f"until [ -e {go} ]; do sleep 0.05; done; exit {status}"
            old = self.ctl("announce", "web", "w", "--address", "old:1", "--", "sh", "-c", script)
            await self.becomes("web", "w", lambda member: member["address"] == "old:1")
            self.daemon.beat("w", address="new:1")
            go.touch()
            await old
            member = self.daemon.member("web", "w")
            self.assertEqual((member["state"], member["address"]), ("up", "new:1"))

    async def test_mistakesStartNothing(self):
        touch = ("--", "touch", str(self.directory / "started"))
        for cause, options in ("HOST:PORT", ("--address", "x")), ("--ttl", ("--ttl", "soon")):
            result = await self.ctl("announce", "web", "w", *options, *touch)
            self.assertEqual(result.exit_code, 2)
            self.assertIn(cause, self.onlyError(result))
        self.assertFalse((self.directory / "started").exists())


class WatchTests(CommandCase):
    async def test_everyServiceUntilNobodyReads(self):
        self.daemon.beat("one", address="a:1")
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        watch = self.spawn("watch", "--json", stdout=writing)
        os.close(writing)
        with open(reading, "rb", buffering=0) as pipe:
            first = json.loads(await eventually(pipe.readall))
            self.daemon.beat("two", service="db")
            second = json.loads(await eventually(pipe.readall))
        self.assertEqual(
            [(each["service"], each["id"], each["state"]) for each in (first, second)],
            [("web", "one", "up"), ("db", "two", "up")],
        )
        self.daemon.leave("one")
        self.assertEqual((await watch.exits(), watch.output), (1, ""))

    async def test_execRunsOnceForABurstAndAgainAfterAFailure(self):
        runs = self.directory / "runs"
        runs.touch()

        async def ran(*expected):
            await eventually(lambda: runs.read_text().count("end\n") >= len(expected))
            self.assertEqual(runs.read_text().split("end\n")[: len(expected)], list(expected))

        watch = self.spawn("watch", "web", "--exec", "cat >> runs; echo end >> runs; [ ! -e bad ]")
        await ran("")
        for number in range(10, 60):
            self.daemon.beat(f"$({number})", address=f"a:{number}")
        lines = [f"a:{number}\t$({number})\tweb\n" for number in range(10, 60)]
        await ran("", "".join(lines))
        self.daemon.beat("$(10)", note="changes no line")
        await sleep(0.3)
        (self.directory / "bad").touch()
        self.daemon.drain("$(10)")
        await watch.says("the command failed, and will be run again: exit status 1")
        (self.directory / "bad").unlink()
        await ran("", "".join(lines), "".join(lines[1:]), "".join(lines[1:]))
        watch.process.send_signal(signal.SIGINT)
        self.assertEqual(await watch.exits(), -signal.SIGINT)
