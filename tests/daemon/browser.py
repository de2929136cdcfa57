"""Headless Chromium, through Selenium."""

import os

from selenium import webdriver

from tests.support.real import need, scratch

_OFFLINE = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def openBrowser(case):
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    service = webdriver.ChromeService(need("chromedriver"))
    flags = ["--headless", "--disable-gpu", f"--user-data-dir={scratch(case)}", *_OFFLINE]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    for flag in flags:
        options.add_argument(flag)
    browser = webdriver.Chrome(options, service)
    case.addCleanup(browser.quit)
    browser.set_window_size(1280, 800)
    return browser
