import os
import re
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from lab import until
from playwright.sync_api import expect
from services import TOKEN

from fogline.live.demo.frames import find_corners

NASTY = "<script>alert(1)</script>"
SITE = {
    "machines": [{"name": "<img src=x onerror=alert(1)>", "slots": 2}],
    "devices": [
        {"name": "sign", "role": "lender", "rate": "4 Mbit/s"},
        {"name": NASTY, "priority": 5, "rate": "1 Mbit/s", "extra": "3 Mbit/s"},
    ],
}


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards checks that it raised nothing and fetched from nowhere else."""
    context, faults = browser.new_context(), []

    def open_page(service, tail="/", width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda sent: sent.url.startswith(service.url) or faults.append(sent.url))
        page.goto(service.url + tail)
        return page

    yield open_page
    context.close()
    assert not faults


def test_a_drill_by_keyboard_moves_the_bars_and_names_stay_text(serve, visit):
    service = serve(SITE)
    placed = service.ok("POST", "/v1/placements", {"kind": NASTY})
    service.ok("POST", f"/v1/placements/{placed['id']}/done")
    service.ok("POST", "/v1/placements", {})
    page = visit(service, width=360)
    expect(page.locator("#devices .name")).to_have_text(["sign", NASTY])
    expect(page.locator("#machines li")).to_contain_text(["<img src=x onerror=alert(1)>■□"])
    expect(page.locator("#choices")).to_contain_text(f"{NASTY} → <img")
    assert page.locator("#plain").get_attribute("d")

    def bars():
        return [round(each.bounding_box()["width"]) for each in page.locator(".fill").all()]

    before = bars()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    until(lambda: bars() == before[::-1] != before)
    expect(page.locator("#loans li")).to_have_text([f"sign → {NASTY}3 Mbit/s"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.keyboard.press("Enter")
    until(lambda: bars() == before)

    service.process.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("status")).to_contain_text("Connection lost", timeout=10_000)
    service.process.send_signal(signal.SIGCONT)
    expect(page.get_by_role("status")).to_contain_text("Live", timeout=10_000)
    expect(visit(service, "/docs").locator("h2")).to_contain_text(
        ["POST /v1/placements", "GET /v1/devices"]
    )


def test_it_asks_for_the_token(serve, visit):
    service = serve(SITE, token=TOKEN)
    page = visit(service)
    for token, status in (("wrong", "That token is wrong"), (TOKEN, "Live")):
        assert "sign" not in page.inner_text("main")
        page.get_by_label("token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text(status)
    linked = visit(service, f"/#token={TOKEN}")
    linked.get_by_role("button", name="Drill").click()
    expect(linked.locator(".emergency")).to_have_count(1)
    assert TOKEN not in linked.url


def test_a_thousand_devices_stay_usable(serve, visit):
    service = serve({"devices": [{"name": "cam", "count": 1000, "rate": "1 Mbit/s"}]})
    service.ok("PUT", "/v1/emergencies/cam-900")
    page = visit(service)
    expect(page.locator("#devices .name").first).to_have_text("⚠ cam-900")
    expect(page.locator("#devices li")).to_have_count(50)
    page.get_by_label("Find").fill("cam-777")
    page.get_by_role("button", name="Drill: cam-777").click()
    expect(page.locator("#device-count")).to_contain_text("of which 2 in an emergency")


def test_the_demo_does_real_work_and_leaves_nothing_behind(serve, visit, monkeypatch):
    frames = np.zeros((2, 240, 320), np.uint8)
    frames[:, 50:90, 50:120] = frames[1, 150:190, 200:260] = 200
    assert find_corners(frames.tobytes()) == [4, 8]
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("temporary").absolute()))
    demo = serve(None)
    assert "Emulated:" in demo.said
    page = visit(demo)
    expect(page.locator("#loans li").first).to_be_visible(timeout=30_000)
    expect(page.locator("#choices")).to_contain_text(re.compile("clip from"), timeout=30_000)
    until(lambda: demo.metric("fogline_task_delay_seconds_count") > 5)
    children = psutil.Process(demo.process.pid).children(recursive=True)
    listening = [
        c.laddr.ip
        for p in (*children, psutil.Process(demo.process.pid))
        for c in p.net_connections()
        if c.status == "LISTEN"
    ]
    assert len(children) >= 3 and set(listening) == {"127.0.0.1"}
    os.killpg(demo.process.pid, signal.SIGINT)
    assert demo.process.wait(30) == 0
    until(lambda: not psutil.wait_procs(children, 0)[1])  # a worker's pulse ends just after it
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["site.log"]
    assert not list(Path("temporary").iterdir())
