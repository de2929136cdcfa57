"""Headless Chromium, through Selenium."""

import os

from selenium import webdriver
from selenium.webdriver import Keys

from tests.support.real import eventually, need, scratch, sleep

_OFFLINE = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Browser:
    def __init__(self, case):
        options = webdriver.ChromeOptions()
        options.binary_location = need("chromium")
        options.accept_insecure_certs = True  # The tests sign their own.
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        service = webdriver.ChromeService(need("chromedriver"))
        flags = ["--headless", "--disable-gpu", f"--user-data-dir={scratch(case)}", *_OFFLINE]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        for flag in flags:
            options.add_argument(flag)
        self.driver = webdriver.Chrome(options, service)
        case.addCleanup(self.driver.quit)
        self.open, self.run = self.driver.get, self.driver.execute_script
        self.driver.execute_cdp_cmd("Emulation.setLocaleOverride", {"locale": "en-US"})
        self.resize(1280, 800)

    def resize(self, width, height, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": width < 500}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def element(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        """What can be seen of each element, with any run of spaces and line ends as one space."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((each) => each.checkVisibility()).map((each) => each.innerText)"""
        return [" ".join(text.split()) for text in self.run(script, selector)]

    async def _until(self, selector, check, expected):
        async def look():
            """Each look costs the browser some work, so they are further apart than usual."""
            return check(self.texts(selector)) or await sleep(0.1)

        try:
            await eventually(look)
        except AssertionError:
            raise AssertionError(f"{selector}: {expected!r}? {self.texts(selector)}") from None

    def shows(self, text, selector="body"):
        return self._until(selector, lambda texts: any(text in each for each in texts), text)

    def lists(self, expected, selector):
        return self._until(selector, lambda texts: texts == expected, expected)

    def type(self, selector, text):
        """In place of what was there."""
        field = self.element(selector)
        self.run("arguments[0].select()", field)
        field.send_keys(text or Keys.BACKSPACE)

    def click(self, text, selector="a, button"):
        script = """const found = [...document.querySelectorAll(arguments[1])]
            .find((each) => each.checkVisibility() && each.innerText.includes(arguments[0]));
            found.scrollIntoView({block: "center"});
            return found"""
        self.run(script, text, selector).click()

    def inView(self, selector):
        """Whether it is wholly on the screen, and not covered."""
        script = """const element = document.querySelector(arguments[0]);
            const box = element.getClientRects()[0];
            return box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth
                && element.contains(document.elementFromPoint(box.x + 2, box.y + box.height / 2))"""
        return self.run(script, selector)

    def errors(self):
        """What the page's scripts and its security policy have complained of."""
        logged = self.driver.get_log("browser")
        return [entry["message"] for entry in logged if entry["source"] != "network"]
