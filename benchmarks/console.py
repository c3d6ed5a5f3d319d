"""How long each page of the console takes to load, in headless Chromium, with 10,000 banks.

The time runs from the start of a navigation to the frame after the page's data is drawn. `first visit`
has an empty browser cache. `by link` is a move inside the console.
"""

import statistics
import tempfile
from itertools import chain

import keepworth
from benchmarks.measure import command_line
from tests.support import console_data
from tests.support.browser import chromium
from tests.support.processes import serving

TARGET_MS = 300
PAGES = {
    "overview": "/#/",
    "bank search": "/#/?search=customer-0004",
    "bank": "/#/bank?bank=playbook",
    "recall": "/#/bank?bank=playbook&query=prices",
    "memory": "/#/memory?bank=playbook&id=tip-0",
    "review": "/#/review",
    "releases": "/#/releases",
    "dead letters": "/#/letters",
    "API": "/docs",
}
STOPWATCH = """
window.drawn = () => new Promise((resolve) => {
  new MutationObserver((_, observer) => {
    if (!document.querySelector("main h1") || document.querySelector("[aria-busy]")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }).observe(document, { subtree: true, childList: true, attributes: true });
});
window.loaded = drawn();
"""
FOLLOW_LINK = """async (hash) => {
  const [start, end] = [performance.now(), drawn()];
  location.hash = hash;
  return (await end) - start;
}"""


def fill(url, banks):
    with keepworth.connect(url) as kw:
        refused = ({"type": "outcome", "bank": "playbook", "task": f"late-{n}"} for n in range(20))
        kw.send(chain(console_data.crowd(banks), console_data.playbook("playbook", 200, 600), refused))
        console_data.publish(kw, "Record the reason for a change.", passed=False)
        console_data.publish(kw, "On a conflict, keep the newest statement and say what it replaced.")
        kw.flush()


def load_ms(page, navigate, *address):
    navigate(*address, wait_until="commit")
    elapsed_ms = page.evaluate("loaded")
    assert not page.get_by_role("alert").count(), f"{page.url} showed an error"
    return elapsed_ms


def measure(browser, url, address):
    with browser.new_context() as context:
        context.add_init_script(STOPWATCH)
        page = context.new_page()
        times = [load_ms(page, page.goto, url + address), load_ms(page, page.reload)]
        if "#" in address:
            load_ms(page, page.goto, f"{url}/?again#/releases?from=elsewhere")
            times.append(page.evaluate(FOLLOW_LINK, address.removeprefix("/")))
        return times


def report(url, repeats):
    print(f"{'median ms':14}{'first visit':>12}{'reload':>12}{'by link':>12}   (target {TARGET_MS})")
    with chromium() as browser:
        for name, address in PAGES.items():
            columns = zip(*(measure(browser, url, address) for _ in range(repeats)), strict=True)
            print(f"{name:14}" + "".join(f"{statistics.median(times):12.0f}" for times in columns))


def main():
    banks, repeats = (200, 1) if command_line(__doc__).parse_args().quick else (10_000, 5)
    with tempfile.TemporaryDirectory() as folder, serving(folder) as server:
        fill(server.url, banks)
        print(f"{banks:,} banks; the bank shown has 200 memories")
        report(server.url, repeats)


if __name__ == "__main__":
    main()
