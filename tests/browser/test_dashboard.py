"""The dashboard in Chromium, under a strict CSP. A violation fails any of these tests."""

import pytest
from playwright.sync_api import expect

from tests.support.servers import eventually

from .shop import DEADLINE_S, PASSWORD, click, is_hit

ROOT = "/admin/django_resicache/dashboard/"
STAFF = f"""
from django.contrib.auth.models import Permission, User

for name, codenames in dict(editor=["view_dashboard", "purge_cache"], viewer=["view_dashboard"], clerk=[]).items():
    user = User.objects.create_user(name, password={PASSWORD!r}, is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
"""
LONG_NAME = "shop.views." + "a_very_long_name_" * 6
LONG_NAME_REPORTS = f"""
from django_resicache._ops.operations import keyspace, stats
from django_resicache.decorators import cached

cached(name={LONG_NAME!r}, tags={LONG_NAME!r})(lambda: 1)()
stats.report_own_counts(keyspace.Keyspace("default"))
"""
# Gives each address with a port, time of day and duration that stands on more than one line.
BROKEN_ACROSS_LINES = r"""() => {
    const texts = document.createTreeWalker(document.getElementById("resicache"), NodeFilter.SHOW_TEXT), broken = [];
    while (texts.nextNode()) {
        for (const found of texts.currentNode.data.matchAll(/[\d.]+:\d+|\d[\d.]*\s(ms|s|min|h)\b/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, found.index);
            range.setEnd(texts.currentNode, found.index + found[0].length);
            if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(found[0]);
        }
    }
    return broken;
}"""


@pytest.fixture(scope="module")
def shop(start_shop):
    shop = start_shop(f"{__package__}.dashboard_settings")
    shop.run(STAFF)
    return shop


@pytest.fixture
def staff(shop, new_tab):
    def log_in(name, **options):
        tab = new_tab(shop, **options)
        tab.goto("/admin/")
        tab.get_by_label("Username").fill(name)
        tab.get_by_label("Password").fill(PASSWORD)
        click(tab, "Log in")
        return tab

    return log_in


@pytest.fixture
def guest(shop, new_tab):
    return new_tab(shop).request


def follow(tab, link):
    with tab.expect_navigation():
        tab.locator("#content").get_by_role("link", name=link, exact=True).click()


def test_an_editor_finds_why_a_page_is_not_cached(staff, guest):
    guest.get("/products/sencha/details/")
    tab = staff("editor")
    follow(tab, "Cache dashboard")
    expect(tab.get_by_role("img", name="Hit rate over today and yesterday")).to_be_visible()
    follow(tab, "Views and functions")
    expect(tab.get_by_role("row", name="shop.views.details")).to_contain_text("Not stored: sets the cookie history")
    follow(tab, "shop.views.details")
    expect(tab.get_by_role("listitem").filter(has_text="Sets the cookie history")).to_contain_text("Set it from")


def test_an_editor_purges_a_url_and_the_next_request_misses(shop, staff, guest):
    url, tab = "/products/assam/", staff("editor")

    def is_stored():
        return "; hit" in guest.get(url).headers["cache-status"]

    def is_listed():
        return is_stored() and tab.reload() and tab.get_by_role("heading", name=shop.url + url).is_visible()

    tab.goto(ROOT + "lookup/")
    tab.get_by_label("URL or key").fill(url)
    click(tab, "Look up")
    eventually(is_listed, DEADLINE_S)
    expect(tab.get_by_role("listitem").filter(has_text="shop.Product")).to_contain_text("valid")
    click(tab, "Purge this URL")
    eventually(is_stored, DEADLINE_S)
    click(tab, "Yes, purge")
    expect(tab.get_by_text(f"Purged URL {url}")).to_be_visible()
    assert not is_hit(tab.goto(url))
    tab.goto("/admin/")
    expect(tab.locator("#recent-actions-module")).to_contain_text(f"Purged URL {url}")


def test_users_without_the_permission_are_refused(staff):
    clerk, viewer = staff("clerk"), staff("viewer")
    expect(clerk.get_by_role("link", name="Cache dashboard")).to_have_count(0)
    assert clerk.goto(ROOT).status == 403
    assert viewer.goto(ROOT).status == 200
    expect(viewer.get_by_role("link", name="Actions")).to_have_count(0)
    assert viewer.goto(ROOT + "actions/").status == 403


def test_a_purge_by_keyboard_with_no_script(shop, staff):
    shop.run("from django.core.cache import cache; cache.set('dishes', 1, tags='menu')")
    tab = staff("editor", java_script_enabled=False)

    def tab_to(target):
        for _ in range(60):
            tab.keyboard.press("Tab")
            if target.and_(tab.locator(":focus")).count():
                return
        pytest.fail(f"The keyboard never reaches {target}.")

    def enter():
        with tab.expect_navigation():
            tab.keyboard.press("Enter")

    tab.goto(ROOT)
    tab_to(tab.get_by_role("link", name="Actions"))
    enter()
    tab_to(tab.get_by_role("textbox", name="A tag"))
    tab.keyboard.type("menu")
    enter()
    tab_to(tab.get_by_role("button", name="Yes, purge"))
    enter()
    expect(tab.get_by_text("Purged tag menu")).to_be_visible()


@pytest.mark.parametrize(("scheme", "width"), [("light", 1024), ("dark", 360)])
def test_every_page_is_styled_and_fits_the_screen(staff, guest, scheme, width):
    long_url = "/?" + "x" * 200
    guest.get(long_url)
    tab = staff("editor", color_scheme=scheme, viewport={"width": width, "height": 700})
    for page in ("", "names/", "names/detail/?kind=view&name=catalog", f"lookup/?q={long_url}", "actions/"):
        assert "'none'" in tab.goto(ROOT + page).all_headers()["content-security-policy"]
        expect(tab.locator("#resicache")).to_have_css("display", "flex")
        assert tab.evaluate("document.documentElement.scrollWidth") <= width, page


@pytest.mark.parametrize("width", [320, 768, 1280])
def test_a_long_name_widens_no_page_and_no_port_or_time_breaks(shop, staff, guest, width):
    shop.run(LONG_NAME_REPORTS)
    guest.get("/")
    tab = staff("editor", viewport={"width": width, "height": 700})
    for page in (
        "",
        "names/",
        f"names/detail/?kind=function&name={LONG_NAME}",
        "lookup/?q=/",
        f"actions/?kind=tag&subject={LONG_NAME}",
    ):
        tab.goto(ROOT + page)
        tab.evaluate("document.querySelectorAll('#resicache details').forEach(one => one.open = true)")
        assert tab.evaluate("document.documentElement.scrollWidth") <= width, page
        assert tab.evaluate(BROKEN_ACROSS_LINES) == [], page
        for table in tab.locator(".rc-scroll").all():
            assert table.evaluate("one => one.scrollWidth <= one.clientWidth"), "A column is cut off."
    click(tab, "Yes, purge")
    expect(tab.get_by_text(f"Purged tag {LONG_NAME}")).to_be_visible()
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(("field", "typed"), [("A URL", "ftp://shop/tea/"), ("A tag", "x" * 2001)], ids=["URL", "tag"])
def test_a_refused_purge_keeps_what_was_typed(staff, field, typed):
    tab = staff("editor")
    tab.goto(ROOT + "actions/")
    box = tab.get_by_role("textbox", name=field)
    box.fill(typed)
    with tab.expect_navigation():
        box.press("Enter")
    expect(tab.get_by_role("form", name=field).get_by_role("alert")).to_be_visible()
    expect(box).to_have_value(typed)


def test_a_mistyped_url_leads_to_the_stored_one_and_back_asks_nothing(staff, guest):
    url, tab = "/products/espresso/", staff("editor")
    eventually(lambda: "; hit" in guest.get(url).headers["cache-status"], DEADLINE_S)
    tab.goto(ROOT + "actions/")
    tab.get_by_role("textbox", name="A URL").fill("products/espresso")
    with tab.expect_navigation():
        tab.keyboard.press("Enter")
    expect(tab.get_by_text("Nothing is stored for URL /products/espresso ")).to_be_visible()
    follow(tab, url)
    click(tab, "Yes, purge")
    expect(tab.get_by_text(f"Purged URL {url}")).to_be_visible()
    assert tab.go_back().request.method == "GET"  # For a POST's page, Chromium shows an error that asks to resubmit.
    expect(tab.get_by_role("heading", name="Nothing to purge")).to_be_visible()
