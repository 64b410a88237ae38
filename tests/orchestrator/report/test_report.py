import json
import os
import re
import shutil

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from support.made_up_runs import made_up_run
from support.pictures import write_class_folders
from support.planning import run_folder_without_ray
from support.running import orchestrate, results

from uqsweep.data.decoding.corruptions import CORRUPTIONS
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.report import processes
from uqsweep.orchestrator.report.targets.class_tables import class_table

HOSTILE = ["=1+2", "<img src=x onerror=alert(1)>", r"$\input{x}_50% & [a]|b$"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    data = write_class_folders(root / "data", HOSTILE, 30, stem="<b>PATIENT")
    flags = {"methods": "sgd,mcd,lr,dt", "binary": HOSTILE[:2], "seeds": 2, "shift": True}
    return run_folder_without_ray(data, root / "run", **flags).run


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in f"{flags} disable-component-update disable-sync".split():
        options.add_argument(f"--{flag}")
    options.add_argument(
        "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE localhost , EXCLUDE 127.0.0.1"
    )
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        yield browser


def test_tables_sort_and_filter_with_no_error_and_no_request(run, browser):
    browser.get((run.path / "report.html").as_uri())
    table = browser.find_element(By.ID, "multiclass-calibration")
    header = table.find_element(By.XPATH, ".//button[.='NLL']")

    def shown():
        cells = table.find_elements(By.CSS_SELECTOR, "tbody tr:not([hidden]) td:nth-child(4)")
        return [float(cell.get_attribute("textContent").split()[0]) for cell in cells]

    before = shown()
    header.click()
    assert shown() == sorted(before)
    header.click()
    assert shown() == sorted(before, reverse=True) != sorted(before)
    browser.find_element(By.ID, "filter").send_keys("lr pixels")
    assert len(shown()) == 2

    assert browser.find_element(By.ID, "answer").text.startswith("Which model?\nUse ")
    names = browser.find_elements(By.CSS_SELECTOR, "#balance tbody td:first-child")
    assert {cell.get_attribute("textContent") for cell in names} == {*HOSTILE, "(all)"}
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 14
    assert all(widths)
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in urls if not url.startswith(("data:", "chrome:"))] == [
        browser.current_url
    ]


@pytest.mark.parametrize("width", [375, 1280])
def test_the_answer_comes_first_and_the_page_is_no_wider_than_the_window(run, browser, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get((run.path / "report.html").as_uri())
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    box = browser.find_element(By.ID, "answer").rect
    assert box["y"] < 120
    assert width < 1000 or box["y"] + box["height"] < 800


def test_the_terminal_prints_the_pages_answer(run, browser):
    browser.get((run.path / "report.html").as_uri())
    shown = " ".join(browser.find_element(By.ID, "answer").text.split())
    printed = orchestrate("report", run.path).output.replace("\n- ", " ")
    assert shown.replace("RUN", str(run.path)) in " ".join(printed.split())
    for words in ("How good", "What does it miss?", "shortcut floor", "distrust", "export RUN"):
        assert words in shown
    assert not re.search(r"\btied?\b", (run.path / "report.html").read_text().split("<img")[0])


def test_only_the_gallery_names_and_shows_images(run):
    shared = [run.path / "report.html", *run.path.glob("tables/*"), *run.path.glob("figures/*")]
    assert [file for file in shared if b"PATIENT" in file.read_bytes()] == []
    gallery = (run.path / "gallery.html").read_text()
    assert "&lt;b&gt;PATIENT" in gallery
    assert "<b>" not in gallery
    assert gallery.count("data:image/png") == gallery.count("<figure>") >= 24


def test_names_stay_text_in_every_table_format(run):
    tables = run.path / "tables"
    assert "'=1+2" in set(pd.read_csv(tables / "balance.csv")["class"])
    assert (
        r"\$\textbackslash{}input\{x\}\_50\% \& {[}a{]}\textbar{}b\$ &"
        in (tables / "balance.tex").read_text()
    )
    rows = [
        line for line in (tables / "balance.md").read_text().splitlines() if line.startswith("|")
    ]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {6}
    assert not re.search(r"(?<!\\)<", "".join(rows))
    assert (run.path / "figures" / "multiclass-confusion.pdf").read_bytes().startswith(b"%PDF")


def test_the_reports_metrics_are_the_means_of_the_rows(run):
    rows = results(run.path).query(
        "task == 'multiclass' and test_set == 'test' and method == 'mcd'"
    )
    table = pd.read_csv(run.path / "tables" / "multiclass-calibration.csv").set_index("method")
    for name, variant in (("mcd", "base"), ("mcd temperature", "temperature")):
        for metric in ("nll", "ece"):
            mean = rows.loc[rows["variant"] == variant, metric].mean()
            assert table.loc[name, metric.upper()].startswith(f"{mean:.3f} [")


def test_the_class_table_holds_the_rates_of_the_stored_predictions(tmp_path):
    run = made_up_run(tmp_path, {("sgd", "small"): (0.9, 0.7, 1)}, seeds=2, count=60)
    trials = [trial for trial in run.index.finished if trial.id.variant == "base"]
    rows = pd.concat(map(run.predictions, trials), ignore_index=True).query("split == 'test'")
    called = rows.filter(like="p:").idxmax(axis=1).str.removeprefix("p:")
    cells = class_table(Evidence(run, "multiclass")).cells.set_index("class")
    for name in "abc":
        own = rows["label"] == name
        assert cells.loc[name, "sensitivity"] == f"{(called[own] == name).mean():.3f}"
        assert cells.loc[name, "specificity"] == f"{(called[~own] != name).mean():.3f}"


def test_corruptions_score_the_test_images_with_the_clean_temperature(run):
    rows = results(run.path).query(
        "task == 'multiclass' and method == 'lr' and arch == 'pixels' and seed == 0"
    )
    assert set(rows["test_set"]) == {"test", *CORRUPTIONS}
    assert rows["temperature"].nunique() == 1
    nll = rows.query("variant == 'base'").set_index("test_set")["nll"]
    assert nll["test"] < nll["contrast-1"] < nll["contrast-2"] < nll["contrast-3"]


def test_report_and_status_read_a_sweep_that_is_still_running(run):
    assert "Finished." in orchestrate("status", run.path).output
    with run.locked():
        written = (run.path / "run.json").stat().st_mtime_ns
        assert "Running on this machine" in orchestrate("status", run.path).output
        assert "Press Ctrl-C" in orchestrate("stop", run.path).output
        assert "results so far" in orchestrate("report", run.path).output
        assert (run.path / "run.json").stat().st_mtime_ns == written


@pytest.mark.slow
def test_a_report_that_processes_share_is_the_same(run, tmp_path, monkeypatch):
    shutil.copytree(run.path, copy := tmp_path / "run")
    monkeypatch.setattr(processes, "_LEAST_TRIALS", 1)
    assert orchestrate("report", copy).code == 0
    for name in ("report.html", "answer.json", "results.csv"):
        assert (copy / name).read_bytes() == (run.path / name).read_bytes()
