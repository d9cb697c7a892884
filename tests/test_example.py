"""The example shop, run as `make demo` runs it."""

import os
import re
import subprocess
import sys
from itertools import takewhile
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from tests import ROOT

from .support.servers import any_redis, skip_without_binary

CAPTURED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


@pytest.fixture(scope="module")
def demo():
    skip_without_binary()
    command = [sys.executable, "-m", "example_project.demo"]
    with subprocess.Popen(command, cwd=ROOT, **CAPTURED, start_new_session=True) as process:
        try:
            output, _ = process.communicate(timeout=250)
        finally:
            process.terminate()
    assert process.returncode == 0, output
    return output, process.pid


def ttl_when(output, text):
    return float(re.search(rf"TTL +([\d.]+) s .*{text}", output)[1])


def test_a_burst_builds_the_report_once(demo):
    calls = dict(re.findall(r"(django-\w+) +loader calls: (\d+)", demo[0]))
    assert int(calls["django-redis"]) > 1
    assert int(calls["django-resicache"]) == 1


def test_the_worker_shortens_the_ttl_and_a_request_reloads(demo):
    output, _ = demo
    # The grace is 2 s, or three times the load's duration if that is more, up to half of the window.
    assert ttl_when(output, "'shortened'") <= 5 < ttl_when(output, "gets the cached report")
    assert "loader calls so far: 2" in output


def test_an_overtaken_task_leaves_the_new_ttl_alone(demo):
    assert ttl_when(demo[0], "'superseded'") > 10


def test_visitors_from_a_campaign_get_the_stored_page(demo):
    assert re.search(r"GET /\?utm_source=mail .* hit", demo[0])


@pytest.mark.parametrize("path", ["/", "/products/sencha/", "/bestsellers/tea/"])
def test_a_new_price_shows_at_once(demo, path):
    *before, after = re.findall(rf"GET {path} +Sencha costs ([\d.]+)", demo[0])
    assert (set(before), after) == ({"8.50"}, "9.75")


def test_a_new_price_leaves_other_products_pages_cached(demo):
    assert "still cached: resicache; hit" in demo[0]


def test_no_request_runs_the_reload_of_a_hot_function(demo):
    # The two are the cold call and the one after the new price.
    assert "loads in a request: 2, on the pool: 1" in demo[0]


def read(output, when):
    """The price, the views and the number of queries."""
    return re.search(rf"{when} +price ([\d.]+) +views (\d+) +queries: (\d+)", output).groups()


def test_only_the_first_read_after_an_update_queries(demo):
    assert read(demo[0], r"after update\(\)") == ("5.40", "0", "1")
    assert read(demo[0], "the second read") == ("5.40", "0", "0")


def test_a_saved_product_is_already_cached(demo):
    assert read(demo[0], "after a save") == ("6.40", "0", "0")


def test_views_show_at_once_and_reach_the_database_with_the_flush(demo):
    output, _ = demo
    assert "50 views took 0 queries, and the database has 0" in output
    assert "the database now has 50" in output
    assert read(output, "before the flush")[1] == read(output, "after the flush")[1] == "50"


def test_the_bloom_filter_keeps_a_scan_from_the_database(demo):
    assert "50 ids that don't exist took 50 queries" in demo[0]
    assert "50 more took 0 queries" in demo[0]


def test_the_demo_stops_what_it_started(demo):
    with pytest.raises(ProcessLookupError):
        os.killpg(demo[1], 0)  # Signal 0 only asks whether the demo's process group has members.


def test_stay_prints_a_way_into_the_shop_and_its_admin_and_no_warning():
    skip_without_binary()
    command = [sys.executable, "-m", "example_project.demo", "--stay"]
    with subprocess.Popen(command, cwd=ROOT, **CAPTURED) as process:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, process.stdout))
            _, *steps = filter(None, printed.splitlines())
            assert [step[:2] for step in steps] == ["1.", "2.", "3.", "4."], printed
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
            urls = re.findall(r"http://\S+", printed)
            for url, text in zip(urls, ("Buy Sencha", "Select product to change", 'id="resicache"'), strict=True):
                with browser.open(url, timeout=60) as response:
                    assert text in response.read().decode()
        finally:
            process.terminate()


def test_the_shops_own_tests_pass():
    """They need the shop's settings, and so a process of their own."""
    with any_redis() as redis:
        environment = os.environ | {"DJANGO_SETTINGS_MODULE": "config.settings", "SHOP_REDIS_URL": redis.url}
        environment["SHOP_FALLBACK_AFTER"] = "5"
        command = [sys.executable, "manage.py", "test", "shop"]
        folder = ROOT / "example_project"
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=250)
    assert result.returncode == 0, result.stderr
    assert re.search(r"Ran [1-9]", result.stderr)
    assert "System check identified no issues" in result.stdout + result.stderr


def test_the_shop_never_guesses_a_redis():
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("SHOP_", "DJANGO_"))}
    command = [sys.executable, ROOT / "example_project" / "manage.py", "check"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0
    assert "Set SHOP_REDIS_URL" in result.stderr
