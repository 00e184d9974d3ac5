import re
import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.console import add_console, reachctl, token_for
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> &amp;'
JAEGER = "http://127.0.0.1:16686"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    def ask_orders(call):
        context = {"reach-context": call.headers["reach-context"]}
        call.reply(sidecar.send(context, agent="orders", capability="find", payload={}).json()["result"])

    def slowly(call):
        time.sleep(0.3)
        call.reply({})

    with (
        Mesh(tmp_path_factory.mktemp("console")) as mesh,
        HttpAgent(ask_orders) as desk,
        HttpAgent(slowly) as orders,
        HttpAgent(lambda call: call.reply({}, 500)) as broken,
    ):
        add_console(mesh, "--jaeger-url", JAEGER)
        sidecar = mesh.add_sidecar()
        for name, agent, capability, description in [
            ("desk", desk, "help", "answer a customer question"),
            ("orders", orders, "find", "find a parcel"),
            ("broken", broken, "fail", MARKUP),
        ]:
            offer = {"name": capability, "description": description}
            sidecar.register(name=name, version=MARKUP, endpoint=agent.endpoint, capabilities=[offer])
        assert sidecar.send(query="answer a customer question").is_success
        assert not sidecar.send(agent="broken", capability="fail", payload={}).is_success
        yield mesh


@pytest.fixture
def visit(browser, mesh):
    control, pages, errors = mesh.controls[0], [], []

    def visit(section, token=None):
        pages.append(page := browser.new_page(locale="en-US"))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda sent: sent.url.startswith((control.url, "data:")) or errors.append(sent))
        page.goto(f"{control.url}/#/{section}")
        page.get_by_label("Token").fill(token or control.token_file.read_text().strip())
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    yield visit
    for page in pages:
        page.close()
    assert not errors


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).press("Enter")


def test_signing_out_forgets_the_policy_draft(visit):
    page = visit("policy")
    page.locator("textarea").fill("# not for the next person")
    assert "next person" in page.evaluate("sessionStorage.draft")
    press(page, "Sign out")
    assert page.evaluate("'draft' in sessionStorage") is False


def review(page, text):
    expect(page.locator("textarea")).to_have_value(re.compile("routing:"))
    page.locator("textarea").fill(text)
    press(page, "Review changes")


def apply(page):
    press(page, "Apply")
    expect(page.get_by_text(re.compile(r"Revision \d+ is in force"))).to_be_visible()


def test_the_link_opens_a_live_map_in_either_language_and_theme(browser, mesh):
    with browser.new_page(locale="en-US") as page:
        page.goto(reachctl(mesh.controls[0], "dashboard", "--print").stdout.strip())
        expect(page.get_by_role("img", name="Who calls whom").locator(".sankey-link")).to_have_count(3)
        expect(page.get_by_role("img", name="Success by minute")).to_contain_text("broken")
        assert "ticket" not in page.url

        page.get_by_text("The map as a table").press("Enter")
        expect(row(page, "broken")).to_have_text(re.compile("broken10%"))
        mesh.sidecars[0].send(agent="broken", capability="fail", payload={})
        expect(row(page, "broken")).to_have_text(re.compile("broken20%"))

        press(page, "Dark")
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        press(page, "中文")
        expect(page.get_by_role("heading", name="调用关系")).to_be_visible()


def test_an_agents_page_shows_its_errors_and_its_markup_as_text(visit):
    page = visit("agents")
    page.get_by_role("searchbox").fill("fail")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="broken").press("Enter")

    expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_have_count(2)
    expect(row(page, "agent_error")).to_be_visible()
    expect(page.get_by_role("img", name="Latency")).to_contain_text("100 ms")
    assert page.locator("td img, td b").count() == 0


def test_an_agents_many_capabilities_come_a_page_at_a_time(visit, mesh):
    sidecar, offers = mesh.sidecars[0], [{"name": f"job{n}", "description": "chore"} for n in range(150)]
    with HttpAgent(lambda call: call.reply({})) as agent:
        stored = sidecar.register(name="many", endpoint=agent.endpoint, capabilities=offers)
        page = visit("agent?namespace=default&name=many")
        expect(row(page, "chore")).to_have_count(100)
        press(page, "Show more")
        expect(row(page, "chore")).to_have_count(150)
        expect(page.get_by_role("button", name="Show more")).to_be_hidden()
        sidecar.http.delete(f"/v1/agents/{stored['agent_id']}").raise_for_status()


def test_a_call_is_found_and_opened_as_a_waterfall(visit):
    page = visit("calls")
    page.get_by_role("searchbox").fill("help")
    expect(row(page, "broken")).to_have_count(0)
    row(page, "help").get_by_role("link").press("Enter")

    expect(page.locator(".waterfall tbody a")).to_have_text(["desk", "orders"])
    expect(row(page, "Slowest hop")).to_have_count(1)
    expect(row(page, "Chosen")).to_contain_text("desk")
    jaeger = page.get_by_role("link", name="Open in Jaeger")
    expect(jaeger).to_have_attribute("href", f"{JAEGER}/trace/{page.url[-32:]}")


def test_feedback_in_the_playground_changes_routing(visit, mesh):
    page, words = visit("playground"), "answer a customer about a parcel"
    page.get_by_label("A request, in plain words").fill(words)
    page.keyboard.press("Enter")
    expect(row(page, "Chosen")).to_contain_text("desk")

    row(page, "orders").get_by_role("button", name="This is right").click()
    expect(row(page, words)).to_contain_text("find")
    route = lambda: mesh.sidecars[0].http.post("/v1/route", json={"query": words}).json()  # noqa: E731
    wait_for(lambda: (route()["selected"] or {}).get("agent") == "orders")

    press(page, "Undo")
    expect(page.get_by_text("No feedback yet.")).to_be_visible()


def test_a_policy_is_checked_alters_live_traffic_and_is_rolled_back(visit, mesh):
    def status():
        return mesh.sidecars[0].send(agent="orders", capability="find", payload={}).status_code

    page = visit("policy")
    review(page, "timeout: {proces: 50ms}")
    expect(page.get_by_role("status")).to_contain_text("timeout.proces")

    page.locator("textarea").fill("timeout: {process: 50ms}")
    press(page, "Review changes")
    expect(row(page, "timeout.process")).to_contain_text('"30s""50ms"')
    assert status() == 200
    apply(page)
    wait_for(lambda: status() == 504)

    row(page, "The defaults").get_by_role("button").click()
    expect(row(page, "timeout.process")).to_contain_text('"50ms""30s"')
    apply(page)
    wait_for(lambda: status() == 200, 60)


def test_two_editors_do_not_overwrite_each_other(visit, mesh):
    first, second = visit("policy"), visit("policy")
    review(first, "routing: {top_k: 4}")
    review(second, "routing: {recall_k: 30}")
    expect(row(second, "routing.recall_k")).to_be_visible()

    apply(first)
    press(second, "Apply")

    expect(second.get_by_text("Someone has applied revision")).to_be_visible()
    expect(row(second, "routing.top_k")).to_be_visible()
    expect(second.locator("textarea")).to_have_value("routing: {recall_k: 30}")
    in_force = reachctl(mesh.controls[0], "policy", "get").stdout
    assert "top_k: 4" in in_force
    assert "recall_k: 20" in in_force


def test_a_reader_of_another_namespace_gets_empty_pages_and_no_editor(visit, mesh):
    page = visit("agents", token_for(mesh.controls[0], "elsewhere", read_only=True).token)
    expect(page.get_by_text("No agents yet.")).to_be_visible()

    page.get_by_role("link", name="Policy").press("Enter")
    expect(page.locator("textarea")).not_to_be_editable()
