"""`report.html`, in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from commands import write
from selenium import webdriver
from selenium.webdriver.common.by import By

MARKUP = "<img src=x onerror=alert(1)>"
AWKWARD = f"""
import engine, sympy as sp
t, k = sp.Symbol("t"), sp.Symbol({MARKUP!r})
y = sp.Function(r"=cmd|$\\href{{x}}{{</math><script>y</script>}}")(t)
table = {{"t": [0, 0.3, 0.6, 1], "</td><b>": [1, 0.7, 0.6, 0.4]}}
problem = engine.Problem(
    engine.Condition(y.diff(t) + k * y, name="<h1>law"), {{t: (0, 1)}},
    parameters={{k: engine.Unknown()}}, data=engine.Data(table, observed={{y: "</td><b>"}}),
)
"""


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    flags = ["--headless", "--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-dev-shm-usage"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):  # its sandbox refuses root
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def page(browser, engine):
    def call(*arguments):
        engine("run", *arguments, "--out", "run")
        browser.get(Path("run/report.html").rename("alone.html").resolve().as_uri())
        assert browser.get_log("browser") == []
        return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)

    return call


def test_report_of_a_fit(page):
    find = page("ringdown")
    assert find("section")[0].text.startswith("Converged")
    headings = "Problem Estimates Readings Solution Training Settings Versions"
    assert [heading.text for heading in find("h2")] == headings.split()
    assert "omega 12.520 ± 0.052" in find("#estimates")[0].text
    assert [image.get_property("naturalWidth") > 500 for image in find("img")] == [True, True]
    above, below = find("mfrac")[0].find_elements(By.XPATH, "*")
    assert above.rect["y"] + above.rect["height"] <= below.rect["y"]


def test_failure_comes_first(page):
    find = page("lorenz", "--max-seconds", 1e-3)
    assert find("section")[0].text.startswith("Not converged (time)")
    assert not find(".trusted")


def test_names_stay_text(page):
    write("mine.py", AWKWARD)
    find = page("mine.py")
    assert (len(find("img")), len(find("h1")), find("script, b, a, [href]")) == (2, 1, [])
    assert MARKUP in find("#estimates")[0].text
    assert "</td><b>" in find("#readings")[0].text
    assert Path("run/solution.csv").read_text().startswith("t,'=cmd")
