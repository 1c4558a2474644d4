"""The console in real Chromium."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from runlatch import Refused
from tests.console.scenes import MARKUP, held, held_payment, lose_a_reply, pay
from tests.support import answer, runlatch


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(200):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("Tab never reaches it")


def press(page, target):
    tab_to(page, target)
    page.keyboard.press("Enter")


def sign_in(page, server):
    page.goto(server.link("alice"))
    press(page, page.get_by_role("button", name="Sign in"))
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()


def test_by_keyboard_a_reviewer_approves_kills_and_downloads_a_bundle(server, page, tmp_path):
    page.goto(server.url)
    tab_to(page, page.get_by_label("Your token"))
    page.keyboard.type(server.token("alice", "reviewer") + "\n")
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    remote = server.guard("treasurer")

    def agent():
        with remote.run(run_id="payday", wait=90) as run:
            return pay(run, 600, "inv-1"), pay(run, 500, "inv-2")

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(agent)
        press(page, page.locator("#queue a", has_text="payday"))  # it arrives with no reload
        expect(page.locator(".gauges")).to_contain_text("1,100 rule: > 1,000")
        expect(page.locator(".frozen")).to_contain_text("inv-2")
        tab_to(page, page.get_by_label("Headroom"))
        page.keyboard.type("0\n")  # Enter in a field must not answer
        assert page.url.rpartition("/")[2].startswith("req_") and not waiting.done()
        press(page, page.get_by_role("button", name="Approve"))
        assert waiting.result(60) == ("paid", "paid")

    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
    press(page, page.get_by_role("link", name="payday"))
    press(page, page.get_by_role("link", name="Kill the agent"))
    press(page, page.get_by_role("button", name="Suspend now"))
    expect(page.get_by_text("Suspended the agent treasurer")).to_be_visible()
    with pytest.raises(Refused, match="uspended"), remote.run(run_id="afterwards") as run:
        pay(run, 1, "inv-3")

    press(page, page.get_by_role("link", name="Evidence"))
    (tmp_path / "key").write_text(page.locator("#keys").inner_text())
    tab_to(page, page.get_by_label("Its id"))
    with page.expect_download() as download:
        page.keyboard.type("payday\n")
    verified = runlatch("evidence", "verify", download.value.path(), "--key", tmp_path / "key")
    assert verified.returncode == 0, verified.stderr


def test_a_live_update_moves_no_request_and_keeps_what_was_typed(server, guard, page):
    first, second = held_payment(guard, "live-1"), held_payment(guard, "live-2")
    sign_in(page, server)
    place = page.locator(f"#{second}").bounding_box()
    answer(guard, first, "bob")
    third = held_payment(guard, "live-3")
    expect(page.locator(f"#{third}")).to_be_visible()
    expect(page.locator(f"#{first}")).to_contain_text("no longer waiting")
    assert page.locator(f"#{second}").bounding_box() == place

    page.locator(f"#{second} a").click()
    page.get_by_label("Comment").fill("Half a thought")
    answer(guard, second, "bob", approved=False)
    expect(page.locator("#changed")).to_contain_text("rejected")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    expect(page.get_by_label("Comment")).to_have_value("Half a thought")


def test_markup_stays_text_and_every_page_fits_a_phone(server, guard, page):
    name = f"../{MARKUP}{'w' * 80}"
    with guard.run(agent=name, run_id=name, principal=name) as run:
        arguments = {"note": f"</pre>{MARKUP}\u202egpj.exe\u3164", MARKUP: [MARKUP], "to": "p\u0430ypal"}
        request = held(lambda: run.call(MARKUP, arguments, lambda **_: None))
        run.call("read_mail", {}, lambda: "Hello")
        lose_a_reply(run)
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, server)

    def check():
        assert MARKUP in page.locator("main").inner_text(), page.url
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url

    for path in ("/", "/requests", "/runs", "/audit", "/ledger", "/incidents", "/policies"):
        page.goto(server.url + path)
        check()
    page.goto(f"{server.url}/requests/{request}")
    check()
    assert page.locator("mark").all_inner_texts() == ["U+202E", "U+3164", "\u0430"]
    page.get_by_label("Comment").fill(MARKUP)
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("blockquote")).to_have_text(MARKUP)
    page.locator(".head").get_by_role("link", name=name).click()
    expect(page.locator("#timeline")).to_be_visible()
    check()
    page.get_by_role("link", name="Kill the run").click()
    page.get_by_role("button", name="Suspend now").click()
    expect(page.locator("ul.suspensions")).to_contain_text(name)
    check()
