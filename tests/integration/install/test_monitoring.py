"""The shipped alerts and dashboard, on a real Prometheus that scrapes a real server."""

import json
import re
import time
from bisect import bisect_left
from contextlib import ExitStack, suppress
from urllib.parse import urlencode

import pytest
import yaml
from benchmarks.fixtures.harness import free_address
from benchmarks.fixtures.traffic import wait_for

import boxcar
from boxcar.client import control
from boxcar.core.timing import REQUEST_BUCKETS

from tests.support.faults import Faults
from tests.support.gateways import serving
from tests.support.in_process import error_line, run
from tests.support.programs import listening
from tests.support.project import ROOT, replaced
from tests.support.scenes import IMAGE, scene

FILES, KEY = ROOT / "deploy/monitoring", "a-key"
PANELS = json.loads((FILES / "grafana/dashboards/boxcar.json").read_text())["panels"]
RULES = yaml.safe_load((FILES / "alerts.yml").read_text())["groups"][0]["rules"]


@pytest.fixture(scope="module")
def site(triton, tiny_repository, video, program, tmp_path_factory):
    """The detector takes a known time, beside which the noise of other tests is small."""
    folder, address = tmp_path_factory.mktemp("monitoring"), free_address()
    faults = Faults(folder / "faults")
    faults.add("detect_detector", "execute", 0.2)
    scene().save(folder / "photo.png")
    streams = [{"id": "clip", "source": str(video), "max_fps": 0.5}]
    streams.append({"id": "lost", "source": "rtsp://127.0.0.1:9/none"})
    with ExitStack() as running:
        with pytest.MonkeyPatch.context() as patch:
            faults.install(patch)
            started = serving(tiny_repository, folder, streams, f"--api-key={KEY}")
            gateway = running.enter_context(started)
        (folder / "key").write_text(KEY)
        config = (FILES / "prometheus.yml").read_text()
        changes = {
            "boxcar:8002": gateway.served.metrics_address.authority,
            "boxcar:5000": gateway.address.authority,
            "/tmp/boxcar-key": f"{folder}/key",
            "alerts.yml": f"{FILES}/alerts.yml",
            "scrape_interval: 5s": "scrape_interval: 500ms",
            "evaluation_interval: 15s": "evaluation_interval: 1s",
        }
        for old, new in changes.items():
            config = replaced(config, old, new)
        (folder / "prometheus.yml").write_text(config)
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        command = [program("prometheus"), *flags, f"--web.listen-address={address.authority}"]
        with listening([*command, "--log.level=warn"], address):
            gateway.headers, gateway.photo = {"X-API-Key": KEY}, folder / "photo.png"
            gateway.prometheus = address
            assert gateway.call("POST", "/detect", IMAGE).status == 200
            gateway.call("POST", "/detect", b"no image").refused(400)
            with suppress(TimeoutError):
                wait_for(lambda: is_scraping(gateway))
            assert is_scraping(gateway), f"{scrape_errors(gateway)}\n{gateway.served.log}"
            yield gateway


def is_scraping(site):
    with suppress(boxcar.BoxcarError):
        return query(site, "boxcar_refusals_total") and query(site, "boxcar_stream_up")


def scrape_errors(site):
    targets = control.call(site.prometheus, "/api/v1/targets")["data"]["activeTargets"]
    return {each["scrapePool"]: each["lastError"] for each in targets}


def query(site, expression, seconds=600):
    filled = expression.replace("$model", ".+").replace("$__rate_interval", f"{seconds}s")
    reply = control.call(site.prometheus, f"/api/v1/query?{urlencode({'query': filled})}")
    return reply["data"]["result"]


def probe(site, url, *flags):
    access = ("--url", url, f"--header=X-API-Key: {KEY}")
    return run("probe", "--images", site.photo, *access, *flags)


def test_the_dashboards_p99_is_the_probes(site):
    started = time.monotonic()
    report = json.loads(probe(site, site.url, "--rate=20", "--seconds=5", "--json").stdout)
    (trial,) = report["trials"]
    assert (report["target"], trial["count"], trial["connections"] > 3) == ("gateway", 100, True)
    time.sleep(2)  # for the step to pass its counts on, and for a scrape
    for panel in (each for each in PANELS if each["title"].startswith("Latency")):
        (shown,) = query(site, panel["targets"][0]["expr"], round(time.monotonic() - started))
        p99s = (float(shown["value"][1]), trial["ms"]["p99"] / 1e3)
        buckets = [bisect_left(REQUEST_BUCKETS, seconds) for seconds in p99s]
        assert abs(buckets[0] - buckets[1]) <= 1, p99s


def test_a_missed_budget_fails_the_probe(site):
    done = probe(site, site.served.url, "--rate=5", "--seconds=0.4", "--max-p99-ms=100")
    assert "over the budget of 100" in error_line(done)


def test_every_panel_has_data(site):
    expressions = [target["expr"] for panel in PANELS for target in panel["targets"]]
    with suppress(TimeoutError):
        wait_for(lambda: all(query(site, each) for each in expressions), 10)
    assert [each for each in expressions if not query(site, each)] == []
    means = query(site, "boxcar_class_score_total / boxcar_class_detections_total")
    scores = {each["metric"]["class"]: float(each["value"][1]) for each in means}
    assert scores == pytest.approx({"red": 0.9, "blue": 0.7}, abs=0.05)


def test_the_rules_run_on_series_that_exist(site):
    wait_for(lambda: query(site, "ALERTS"))
    assert {each["metric"]["alertname"] for each in query(site, "ALERTS")} - {"BoxcarSlow"} == {
        "BoxcarStreamDown"
    }
    for rule in RULES:
        query(site, rule["expr"])
        for name in re.findall(r"boxcar_\w+", rule["expr"]):
            assert query(site, name), name


def test_a_counter_that_an_alert_watches_is_there_before_its_first_fault(site):
    watched = (re.findall(r"(?:rate|increase)\((.+?)\[(?:5|15)m", rule["expr"]) for rule in RULES)
    assert [series for each in watched for series in each if not query(site, series)] == []
