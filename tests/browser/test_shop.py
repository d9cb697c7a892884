"""The example shop's cached pages, as visitors see them in Chromium."""

import re

import django
import pytest
from playwright.sync_api import expect

from tests.support.servers import eventually

from .shop import DEADLINE_S, click, is_hit, log_in

needs_csp = pytest.mark.skipif(django.VERSION < (6,), reason="needs Django's Content Security Policy")


@pytest.fixture
def visitor(shop, new_tab):
    def arrive(name=None):
        tab = new_tab(shop)
        if name:
            log_in(tab, name)
        return tab

    return arrive


@pytest.fixture
def hit(shop, new_tab):
    """Opens the catalog in a tab, which must get the copy that was stored for another, a guest's."""
    guest = new_tab(shop).request

    def is_stored():
        return "; hit" in guest.get("/").headers["cache-status"]

    def open_catalog(tab):
        eventually(is_stored, DEADLINE_S)
        response = tab.goto("/")
        assert is_hit(response), response.all_headers()
        return response

    return open_catalog


def greeted(tab):
    return re.findall(r"Hello, (\w+)", tab.inner_text("body"))


def basket(tab):
    return tab.inner_text("#basket").removeprefix("Basket: ")


def messages(tab):
    return tab.get_by_role("status").all_inner_texts()


def sold(tab, product):
    return int(re.search(rf"{product}, [\d.]+, (\d+) sold", tab.inner_text("body"))[1])


def set_price(tab, slug, price):
    assert tab.request.post(f"/products/{slug}/price/", form={"price": price}).ok


def test_guests_and_members_get_hits_with_their_own_names(visitor, hit):
    alice, bob, guest = visitor("alice"), visitor("bob"), visitor()
    for tab, names in ((alice, ["alice"]), (guest, []), (bob, ["bob"])):
        hit(tab)
        assert greeted(tab) == names

    click(bob, "Log out")
    assert greeted(bob) == []
    hit(alice)
    assert greeted(alice) == ["alice"]


@needs_csp
@pytest.mark.parametrize("name", [None, "alice"])
def test_the_script_runs_on_every_hit_under_a_new_nonce(visitor, hit, name):
    tab, nonces = visitor(name), set()
    for load in (hit, hit, lambda tab: tab.reload()):
        policy = load(tab).all_headers()["content-security-policy"]
        nonces.add(re.search(r"script-src 'nonce-([^']+)'", policy)[1])
        expect(tab.locator("#shown")).to_have_text(re.compile(r"\d\d:\d\d:\d\d"))
    assert len(nonces) == 3


@needs_csp
def test_a_script_without_the_nonce_is_blocked_on_a_hit_and_noticed(visitor, hit, problems):
    tab = visitor()
    hit(tab)
    tab.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))")
    eventually(lambda: tab.title() and problems, DEADLINE_S)  # Playwright delivers events only during a call.
    assert (problems.pop(), tab.evaluate("window.ran")) == ("CSP: script-src-elem", None)


@pytest.mark.parametrize("name", [None, "alice"])
def test_a_form_posts_from_a_hit_and_its_message_shows_once_to_its_owner(visitor, hit, name):
    buyer, other = visitor(name), visitor()
    hit(buyer)
    before = sold(buyer, "Sencha")
    assert click(buyer, "Buy Sencha").status == 200
    assert (messages(buyer), sold(buyer, "Sencha")) == (["Sencha is in your basket."], before + 1)

    other.goto("/")  # Straight away, so that it would get the buyer's page if that had been stored.
    assert (messages(other), sold(other, "Sencha")) == ([], before + 1)
    hit(buyer)
    assert messages(buyer) == []


def test_a_waiting_message_is_not_lost_to_a_stored_page(visitor, hit):
    buyer, other = visitor(), visitor()
    hit(buyer)
    form = {"csrfmiddlewaretoken": buyer.locator("[name=csrfmiddlewaretoken]").first.input_value()}
    assert buyer.request.post("/products/assam/buy/", form=form, max_redirects=0).status == 302
    hit(other)
    buyer.goto("/")
    assert (messages(buyer), messages(other)) == (["Assam is in your basket."], [])


def test_baskets_never_mix(visitor, hit):
    alice, guest, other_guest = visitor("alice"), visitor(), visitor()
    for tab, product in ((alice, "Sencha"), (guest, "Decaf"), (alice, "Assam")):
        hit(tab)
        click(tab, f"Buy {product}")
    for tab, bought in ((alice, "Sencha, Assam"), (other_guest, "empty"), (guest, "Decaf")):
        hit(tab)
        assert basket(tab) == bought


def test_an_edit_shows_on_the_next_visit_to_a_page_with_holes(visitor, hit):
    tab = visitor("alice")
    hit(tab)
    tab.goto("/counters/")
    set_price(visitor(), "espresso", "12.25")
    tab.goto("/")
    assert "Espresso, 12.25" in tab.inner_text("body")


def test_a_browser_revalidates_its_copy_and_sees_an_edit_at_once(shop, visitor):
    tab, url = visitor(), "/products/decaf/"

    def price():
        tab.goto("/counters/")  # Going to the URL that is already open would be a reload, which always asks.
        tab.goto(url)
        return tab.inner_text("#price")

    assert [price(), price()] == ["9.50", "9.50"]
    assert sorted(shop.statuses(url, 2)) == [200, 304]  # The server's threads may log in any order.
    set_price(visitor(), "decaf", "7.75")
    assert [price(), price()] == ["7.75", "7.75"]
    assert sorted(shop.statuses(url, 4)) == [200, 200, 304, 304]


def test_a_newcomer_logs_in_once_by_link_changes_a_price_and_sees_it_on_a_reload(shop, visitor, hit, tmp_path):
    file = tmp_path / "link"
    shop.run(f"import pathlib; from shop import login_links; pathlib.Path({str(file)!r}).write_text(login_links.new())")
    front, admin = visitor(), visitor()
    hit(front)
    admin.goto(file.read_text())
    admin.get_by_role("row", name="Assam").get_by_role("spinbutton").fill("7.25")
    click(admin, "Save")
    front.reload()
    assert "Assam, 7.25" in front.inner_text("body")
    front.get_by_role("link", name="Assam").click()
    expect(front.locator("#price")).to_have_text("7.25")
    assert visitor().goto(file.read_text()).status == 403


def test_every_page_is_styled_and_fits_a_phone(shop, new_tab):
    tab = new_tab(shop, is_mobile=True, viewport={"width": 320, "height": 600})
    for url in ("/", "/products/espresso/", "/login/"):
        tab.goto(url)
        expect(tab.locator("nav")).to_have_css("display", "flex")
        assert tab.evaluate("document.documentElement.scrollWidth") == 320, url
