"""Who is let in, and what recorded text can do once they are."""

import base64
import re
import socket

import httpx
from playwright.sync_api import expect

from runopsy_replay.app.server import _ROUTES
from tests.support.project import SHOP

MARKUP = "</textarea></script>'\"><img src=x onerror=alert(1)>{{ 7*7 }} [link](javascript:alert(2)) ![x](http://127.0.0.1:9/x.png)"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(3)"><script>alert(4)</script></svg>'
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
HOSTILE = f"""
import openai

@rr.tool(effect="read", name="<b>fetch</b>")
def fetch():
    Path("<i>.svg").write_text({SVG!r})
    return {MARKUP!r}

@rr.agent(workspace=".")
def main():
    rr.tag(thread="<u>'t'</u>")
    urls = ["data:image/png;base64,{PNG}", "data:image/svg+xml;base64,{base64.b64encode(SVG.encode()).decode()}", URL + "/a.png"]
    content = [{{"type": "text", "text": fetch()}}, *({{"type": "image_url", "image_url": {{"url": url}}}} for url in urls)]
    return openai.OpenAI().chat.completions.create(model="m", messages=[{{"role": "user", "content": content}}]).choices[0].message.content
"""


def every_route(run):
    for method, pattern, _ in _ROUTES:
        path = pattern.replace("{run}", run).replace("{name}", "app.js").replace("{plan}", "0" * 32)
        yield method, re.sub(r"{.*?}", "1", path)


def test_no_token_another_origin_or_another_host_gets_nothing(project, app):
    run = project.record(SHOP)
    with httpx.Client(base_url=app.url, trust_env=False, timeout=60) as client:
        assert client.get(app.address, headers={"Host": "example.test"}).status_code == 403
        for method, path in every_route(run.id):
            for query in ("", "?token=", "?token=wr%C3%B6ng"):
                assert client.request(method, path + query, json={}).status_code == 401
        assert run.id in client.get(app.address).text
        strangers = [{"Origin": origin} for origin in ("http://example.test", "null", "http://127.0.0.1:1")]
        strangers += [{"Host": "example.test"}, {"Host": "127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}]
        for method, path in every_route(run.id):
            for headers in strangers:
                refused = client.request(method, path, json={}, headers=headers)
                assert (refused.status_code, run.id in refused.text) == (403, False)
            assert client.request(method, path, json={}).status_code < 500
    assert httpx.get(app.address, trust_env=False).status_code == 401, "a token is good once"
    renewed = re.search(r"For another browser: (\S+)", app.errors.read_text())[1]
    assert httpx.get(renewed, trust_env=False, timeout=60).status_code == 200


def test_another_local_server_gets_no_cookie_and_the_cookie_alone_opens_nothing(project, world, app, page):
    cookies = []
    world.on_request = lambda handler: cookies.append(handler.headers.get("Cookie"))
    page.context.request.get(f"{world.url}/orders/42")
    assert cookies == [None]
    stolen = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    with httpx.Client(cookies=stolen, trust_env=False, timeout=60) as client:
        assert [client.get(f"{url}/").status_code for url in (app.url.rpartition("/")[0], app.url)] == [401, 200]


def test_no_route_reads_outside_the_store_and_bad_input_is_explained(project, app):
    run = project.record(SHOP)
    outside = project.write(
        f"outside/{'a' * 32}.json", '{"id": "x", "version": 1, "kind": "blame", "reason": "PRIVATE"}'
    )
    for name in ("plans", "reports"):
        (project.store.run_folder(run.id) / name).symlink_to(outside.parent)
    with httpx.Client(base_url=app.url, trust_env=False, timeout=60) as client:
        client.get(app.address)
        for name in (f"..%2F..%2Foutside%2F{outside.name}", "%2e%2e", str(outside), "%00", "a" * 32, "x" * 5000):
            for path in ("/static/{}", "/runs/{}", "/compare?run={}", "/replays/{}", f"/runs/{run.id}/plans/{{}}"):
                answer = client.get(path.format(name))
                assert (answer.status_code, "PRIVATE" in answer.text) == (404, False), path
        assert "no dataset" in client.post("/replays", json={"dataset": [str(outside.parent)]}).json()["error"]
        form = f"/runs/{run.id}/steps/1/fork"
        for fields in ([], {"change": 1}, {"change": ["args"], "args": ["[]"]}, {"measure": ["on"], "samples": ["0"]}):
            assert client.post(form, json=fields).status_code == 400
        assert client.post(form, data={"change": "again"}).status_code == 400
        assert "is not a time" in client.get("/?since=soon").text


def test_recorded_html_markdown_and_svg_stay_text(project, world, page):
    world.brain = lambda request: MARKUP
    run = project.record(HOSTILE)
    fork = project.fork("--at", 1, "--result", '"<h1>new</h1>"')
    requests = len(world.requests)
    here = f"/runs/{run.id}"
    for path in (f"/compare?run={fork.id}", f"{here}/steps/2", f"{here}/thread", f"{here}?find=onerror", here):
        page.goto(f".{path}")
        assert MARKUP in page.inner_text("main")
        assert (page.locator("h1").count(), page.locator("script").count()) == (1, 2)
        assert page.locator("main :is(svg, u, a[href^=javascript], img:not([src*='/runs/']))").count() == 0
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)
    page.goto(f".{here}/steps/1/fork")
    expect(page.get_by_role("textbox", name="Result")).to_have_value(MARKUP)
    page.goto("./")
    expect(page.locator(".chip").first).to_have_text("thread=<u>'t'</u>")
    assert len(world.requests) == requests


def test_a_long_run_is_paged_and_searched_whole_and_fits_a_narrow_window(project, page):
    run = project.record(
        """
        @rr.tool(effect="read")
        def read(number):
            return "hay " * 20_000 + "Needle " + "hay " * 20_000 if number == 230 else number

        @rr.agent
        def main():
            for number in range(1, 251):
                read(number)
        """
    )
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"./runs/{run.id}?find=needle")
    assert page.locator(".step").count() == 100
    expect(page.locator("#hits mark")).to_have_text(["Needle"])
    page.get_by_role("link", name="230 read").click()
    expect(page.locator("#step-230")).to_be_in_viewport()
    for path in (
        "/",
        f"/runs/{run.id}?at=230",
        f"/runs/{run.id}/steps/230/fork",
        f"/compare?run={run.id}&run={run.id}",
    ):
        page.goto(f".{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 390, path


def test_a_port_that_is_taken_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.cli("ui", "--no-open", "--port", taken.getsockname()[1], code=2)
    assert "choose another --port" in done.stderr
