"""`view` as a process: what it answers over HTTP, and how that looks to a real browser."""

import html
import http.client
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from sidecar.cli import log_source
from sidecar.history.page.server import PageServer
from sidecar.kube.collector import ANCHOR_KEY
from sidecar.trail.folder import LocalFolder
from tests.history.events import cart, event, lines, timestamp, write
from tests.rig.browser import chromium
from tests.rig.store import HOUR, ChainedPod, Claim
from tests.rig.waiting import wait_until

HOSTILE = "\"'><img src=x onerror=alert(1)></title></pre><script>window.ran=1</script>{{7*7}}\u202e,&#"
STORY = [
    write(1, "create", size=1),
    write(2, size=2, user="bob"),
    event("get", at=3, user="bob"),
    write(4, size=4),
    event("delete", "y", at=5, user="eve", code=403),
]


@contextmanager
def viewing(log, **options):
    command = [sys.executable, "-m", "sidecar", "view", log]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield address
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.stderr.read()


def saved(directory, events):
    (directory / "audit.log").write_bytes(lines(*events))
    return directory / "audit.log"


def get(url, **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}", headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def rows(page):
    """The text of each event that is listed."""
    found = re.findall(r"(?s)<article.*?<nav>", page)
    return [" ".join(html.unescape(re.sub("<[^>]*>", " ", each)).split()) for each in found]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    with viewing(saved(tmp_path_factory.mktemp("view"), STORY)) as address:
        yield address


def test_it_opens_on_the_latest_writes_with_their_diffs(story):
    assert rows(get(story)[1]) == [
        "05:00:05 eve delete 403 a/y carts.shop.example failed",
        "05:00:04 ana update 200 a/x carts.shop.example ~ spec.size: 2 → 4",
        "05:00:02 bob update 200 a/x carts.shop.example ~ spec.size: 1 → 2",
        "05:00:01 ana create 200 a/x carts.shop.example + spec.size: 1",
    ]


@pytest.mark.parametrize(
    "query",
    [
        "user=bob,eve",
        "verb=get",
        "name=x&resource=carts",
        "status=4xx",
        "failed=1",
        "source-ip=10.0.0.0/8",
        "changed=spec.size&user=ana",
        f"since={timestamp(2)}&until={timestamp(5)}",
    ],
)
def test_a_filter_chooses_what_show_would(run, story, query):
    flags = [f"--{each.removesuffix('=1')}" for each in query.split("&")]
    shown = [line[11:19] for line in run("show", "--diff", STORY, *flags).lines if line[0] != " "]
    assert [row[:8] for row in rows(get(f"{story}?{query}")[1])] == shown[::-1] != []


@pytest.mark.parametrize("query", ["since=soon", "status=bad", "at=x", "source-ip=x"])
def test_a_filter_that_cannot_be_used_is_named(story, query):
    status, page = get(f"{story}?{query}")
    assert (status, 'class="problem"' in page) == (400, True)


def test_only_the_whole_address_opens_it(story):
    origin = story.rsplit("/", 2)[0]
    assert origin.startswith("http://127.0.0.1:")
    refused = [
        get(f"{origin}/"),
        get(f"{story[:-2]}/"),
        get(f"{origin}/style.css"),
        get(story, Host="example.com"),
    ]
    assert {status for status, _ in refused} == {403}
    assert get(f"{story}../server.py")[0] == 404


def test_paging_reaches_every_write_although_times_are_shared(tmp_path):
    log = [event("update", f"n{n}", at=n // 7) for n in range(120)] + [event(at=20 + n) for n in range(3000)]
    names, query = set(), ""
    with viewing(saved(tmp_path, log)) as address:
        while query is not None:
            page = get(address + query)[1]
            names.update(re.findall(r"a/n\d+", page))
            older = re.search(r'href="([^"]*)">Look further back', page)
            query = older and html.unescape(older[1])
    assert len(names) == 120


def test_an_empty_pipe_gives_an_empty_page():
    with viewing("-", stdin=subprocess.DEVNULL) as address:
        assert "No events match" in get(address)[1]


@pytest.mark.parametrize(("lost", "verdict"), [(0, "whole"), (3, "incomplete")])
@pytest.mark.parametrize("is_store", [True, False], ids=["a collector's folder", "a file"])
def test_loss_is_drawn_and_silence_is_not(tmp_path, is_store, lost, verdict):
    claim = Claim(tmp_path, age=5 * HOUR)
    pod = ChainedPod(claim)
    claim.post(pod.start())
    for _ in range(3):
        claim.post(*pod.requests(5), pod.own("checkpoint"))
        pod.requests(lost)
        claim.wait(HOUR)
    claim.post(pod.own("stop")).wait(600).wait(600).store.close()
    (tmp_path / "copy.log").write_bytes(b"".join(claim.lines()))
    with viewing(claim.folder if is_store else tmp_path / "copy.log") as address:
        wait_until(lambda: "being verified" not in get(address)[1], "the verdict")
        page = get(address)[1]
    assert f'class="verdict {verdict}"' in page
    assert (page.count('<rect class="gap"'), page.count('<rect class="changes"')) == (3 if lost else 0, 3)


@pytest.mark.parametrize(
    ("published", "verdict", "status"),
    [("its own", "whole", 0), ("a later one", "altered", 1), ("none", "not verified", 2)],
)
def test_a_clusters_verdict_is_that_of_verify(run, tmp_path, monkeypatch, published, verdict, status):
    claim = Claim(tmp_path, age=HOUR)
    pod = ChainedPod(claim)
    claim.post(pod.start(), *pod.requests(5), pod.own("stop")).wait(600).wait(600).store.close()
    anchor = run("verify", "-ojson", claim.folder).values[0]["anchor"]
    anchors = {"its own": anchor, "a later one": f"{anchor.partition(':')[0]}:{'0' * 64}", "none": ""}
    collector = SimpleNamespace(
        log=LocalFolder(claim.folder),
        kube_apiserver_log=None,
        published=lambda: {ANCHOR_KEY: anchors[published]},
    )
    monkeypatch.setattr(log_source, "collector_of", lambda args: collector)
    pages = []

    def look(server):
        wait_until(lambda: "being verified" not in server.page("")[1], "the verdict")
        pages.append(server.page("")[1])

    monkeypatch.setattr(PageServer, "serve_forever", look)
    run("view", "--cluster")
    assert re.search(r'<b class="verdict[^>]*>([^<]*)', pages[0])[1] == verdict
    assert run("verify", "--cluster").status == status


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    assert shutil.which("chromedriver"), "install chromium and chromium-driver"
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.mark.cluster
def test_an_investigation_by_clicking(browser, story):
    browser.open(story)
    browser.type("[name=user]", "bob")
    browser.follow("button")
    assert browser.texts(".diff") == ["~ spec.size: 1 → 2"]
    browser.follow("a.object")
    assert browser.texts(".who") == ["ana", "bob", "ana"]
    browser.follow("article:nth-of-type(2) a.state")
    assert (browser.texts("main .verdict"), browser.texts("pre")[0].endswith("size: 2")) == (["exact"], True)
    browser.follow("h2 a")
    browser.follow("article:nth-of-type(2) .who a")
    assert browser.texts(".verb b") == ["get", "update"]
    browser.follow("a.event")
    assert f'"auditID": "{STORY[2]["auditID"]}"' in browser.texts("pre")[0]
    browser.open(story)
    browser.follow("a.bar")
    assert browser.texts(".verb b") == ["create"]


@pytest.mark.cluster
def test_hostile_text_stays_text_on_every_page(browser, tmp_path):
    body = cart(1, HOSTILE, **{HOSTILE: HOSTILE, "long": "x" * 100_000})
    ref = {"resource": HOSTILE, "namespace": HOSTILE, "name": HOSTILE}
    log = [
        event("create", user=HOSTILE, auditID=HOSTILE, objectRef=ref, responseObject=body),
        event(HOSTILE, at=1),
    ]
    with viewing(saved(tmp_path, log)) as address:
        for link in (None, "a.object", ".who a", "a.state", "a.event"):
            browser.open(address)
            if link:
                browser.follow(link)
            [shown] = browser.texts("main")
            assert ("<script>window.ran=1</script>{{7*7}}\\u202e" in shown, "\u202e" in shown) == (
                True,
                False,
            )
            assert browser.evaluate("[window.ran, document.querySelector('script, img')]") == [None, None]
            assert browser.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
            assert browser.evaluate(
                "performance.getEntriesByType('resource').every(e => e.name.startsWith(origin))"
            )


@pytest.mark.cluster
def test_another_site_cannot_read_it_even_with_the_address(browser, story, tmp_path):
    (tmp_path / "index.html").write_text(f'<iframe src="{story}"></iframe>')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        browser.open(story)
        browser.open(f"http://127.0.0.1:{site.server_port}/")
        assert (
            browser.evaluate("fetch(arguments[0]).then(r => r.text(), () => 'refused')", story) == "refused"
        )
        assert browser.evaluate("[document.cookie, document.querySelector('iframe').contentDocument]") == [
            "",
            None,
        ]
        site.shutdown()
