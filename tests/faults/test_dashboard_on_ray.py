"""The dashboard in Chromium, while a sweep trains through real Ray and loses a worker."""

import os
import signal

import pytest

from bitmill.config.yaml_text import to_yaml
from support.browser import browser, column, page, url  # noqa: F401
from support.command import start
from support.experiments import write
from support.faults import Trap

pytestmark = pytest.mark.ray


def test_it_follows_trials_side_by_side_a_killed_worker_and_the_end(page, url):  # noqa: F811
    trap = Trap()
    block = {"space": {"optimizer.lr": [0.05, 1e-4]}, "seeds": 2, "concurrency": 2}
    page.goto(url)
    page.wait_for_selector("text=No runs yet")
    process = start("sweep", write("e.yaml", to_yaml(trap.settings(11, threads=1, sweep=block))))
    try:
        (_, worker), _ = trap.caught(2, process)
        page.click(".summary a")
        page.click(".tab:text-is('Runs')")
        page.locator("td .progress", has_text="2/4").nth(1).wait_for()
        assert column(page, "status") == ["running", "running", "pending", "pending"]
        assert page.inner_text(".left").endswith(" left") and page.locator(".training li").count() == 2
        ray = page.get_attribute("#links a", "href")
        assert ray.startswith("http://127.0.0.1:") and page.request.get(ray).ok
        page.wait_for_function("() => document.querySelectorAll('.scatterlayer .trace').length === 2")
        page.click(".tab:text-is('Results')")
        assert page.inner_text(".conclusion p").startswith("No conclusion yet")
        assert column(page, "#") == ["-", "-"] and all(
            "by epoch 2" in each for each in column(page, "val/top1")
        )
        assert page.locator(".command").count() == 0
        page.click(".tab:text-is('Runs')")

        os.kill(worker, signal.SIGKILL)
        trap.release()
        page.wait_for_selector(".title .pill:text-is('finished')", timeout=300_000)
        assert process.wait(120) == 0
    finally:
        process.kill()
        process.communicate()
    page.wait_for_selector("#links a", state="detached")
    notices = []
    for link in page.locator("td.name a").evaluate_all("(all) => all.map((each) => each.href)"):
        page.goto(link)
        page.wait_for_selector("h2:text-is('The end of ray.log')")
        notices += page.locator(".alert.notice").all_inner_texts()
    assert [each.partition(":")[0] for each in notices] == ["Restart 1 of 3, from step 8"]
    page.click("a.parent")
    page.get_by_label("Baseline").select_option(label="lr=0.0001")
    page.wait_for_selector(".pill:text-is('baseline')")
    assert page.inner_text(".conclusion p").startswith("lr=0.05 is best")
    assert "50 validation images and 360 test images" in page.inner_text(".basis")
    assert page.locator("th:text-is('uploaded')").count() == 0
