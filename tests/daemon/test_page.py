from twisted.trial.unittest import TestCase

from tests.daemon.browser import openBrowser
from tests.support.daemon import Daemon
from tests.support.real import eventually


class PageTests(TestCase):
    def setUp(self):
        self.browser = openBrowser(self)

    def element(self, selector):
        return self.browser.find_element("css selector", selector)

    def shows(self, text, selector="body"):
        return eventually(lambda: text in self.element(selector).text, what=text)

    def column(self, number):
        script = "return [...members.rows].map(row => row.cells[arguments[0]].textContent)"
        return self.browser.execute_script(script, number)

    async def test_fromEmptyThroughTroubleToALostDaemon(self):
        daemon = await Daemon(self, token="s3cret").start()
        self.browser.get(daemon.url)
        await self.shows("needs its token")
        self.element("#token").send_keys("wrong\n")
        await self.shows("That token is wrong")
        self.element("#token").send_keys(" s3cret \n")
        await self.shows(f"$TOKEN\" '{daemon.url}/v1/services/web/web-1?ttl=30'", "#empty")

        markup = "<img src=x onerror=alert(1)>"
        await daemon.beat(markup, note="<i>x</i>")
        await daemon.beat("y", ttl=60, stale=0.1)
        await daemon.beat("z", ttl=0.1)
        await eventually(lambda: self.column(0) == ["down", "stale", "up"])
        self.assertEqual((self.column(2)[2], self.column(6)[2]), (markup, "note=<i>x</i>"))
        await self.shows(markup, "#events")
        self.assertEqual(self.browser.find_elements("css selector", "img, i"), [])
        self.assertEqual(self.browser.title, "1 down - heartbeat")

        daemon.child.freeze()
        await self.shows("The daemon is not answering", "#banner")
        daemon.child.thaw()
        await self.shows("live", "#link")
        self.assertFalse(self.element("#banner").is_displayed())

    async def test_aHundredThousandMembers(self):
        daemon = await Daemon(self, "--state", ":memory:").start()
        lines = await daemon.lines()
        await lines.askAll([f"beat web m{n} ttl=1h zone=z{n % 7}" for n in range(100_000)])
        await daemon.beat("zombie", ttl=0.1)
        self.browser.get(daemon.url)
        await self.shows("100,000", "#count-up")
        await eventually(lambda: self.column(2)[0] == "zombie")
        self.assertEqual(len(self.column(0)), 200)
        self.element("#filter").send_keys("M9999 z4")
        await eventually(lambda: self.column(2) == ["m99992", "m99999"])
        self.element("#filter").send_keys("nothing")
        await self.shows("No member matches")
