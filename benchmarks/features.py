"""Every feature through every interface, at a usual size and at ten times that.

The usual size is 10 banks with 500 turns and 2,000 tasks between them; at ten times, each bank is ten times
larger. The last rows add a playbook taught by 300 tasks, and 300 items in a LangGraph store. The two stores
take turns, each in its own process, so that a slow spell of the machine hits both.
"""

import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from math import inf
from pathlib import Path
from typing import NamedTuple

from benchmarks.feature_stores import Commands, Connected
from benchmarks.measure import command_line, new_process, print_table
from tests.support.kafka import Broker

INTERFACES = ("SDK", "HTTP", "CLI", "Kafka")
IMPORTS = ("import turns", "import outcomes")


class Plan(NamedTuple):
    """A `bulk` feature's cost is judged by the item, and another's by the call."""

    rounds: int
    calls: int
    bulk: bool = False


PLANS = {
    **dict.fromkeys(IMPORTS, Plan(1, 1, bulk=True)),
    **dict.fromkeys(("recall", "recall where", "rerank", "why", "status"), Plan(9, 20)),
    **dict.fromkeys(("memories", "page of memories", "profile", "report"), Plan(9, 3, bulk=True)),
    **dict.fromkeys(("export", "backup", "replay"), Plan(5, 1, bulk=True)),
    **dict.fromkeys(("remember", "update", "correct", "forget", "restore"), Plan(7, 3)),
    **dict.fromkeys(("add", "outcome"), Plan(9, 20)),
    **dict.fromkeys(("delete memory", "delete conversation", "erase"), Plan(3, 1, bulk=True)),
    **dict.fromkeys(("import lessons", "store: import"), Plan(3, 1, bulk=True)),
    **dict.fromkeys(("recall also", "teach", "messages", "usage"), Plan(9, 20)),
    **dict.fromkeys(("store: get", "store: query", "store: query with a filter"), Plan(9, 20)),
    **dict.fromkeys(("instruct", "store: put", "store: get and renew"), Plan(7, 3)),
    **dict.fromkeys(("store: list", "store: namespaces"), Plan(9, 3, bulk=True)),
    "store: delete": Plan(3, 1, bulk=True),
}
IMPORT_ROUNDS, MAX_CLI_ROUNDS = 5, 3

_resources = ExitStack()
_stores = []


def open_store(interface, size, brokers):
    folder = Path(_resources.enter_context(tempfile.TemporaryDirectory()))
    kind = Commands if interface == "CLI" else Connected
    _stores.append(kind(interface, size, folder, _resources, brokers))


def time_store(feature, calls):
    return _stores[0].time(feature, calls)


def close_store():
    _resources.close()


@contextmanager
def stores(interface, size, brokers, plans):
    """Yields a function that times a feature on the usual store and then on the large one."""
    with ExitStack() as stack:
        processes = [stack.enter_context(new_process()) for _ in range(2)]
        for process, scale in zip(processes, (1, 10), strict=True):
            stack.callback(lambda process=process: process.submit(close_store).result())
            process.submit(open_store, interface, scale * size, brokers).result()
        yield lambda feature: [
            p.submit(time_store, feature, plans[feature].calls).result() for p in processes
        ]


def column(interface, quick, brokers):
    """An import can be made only once, so each of its rounds has new stores. The last ones serve the rest."""
    taken = defaultdict(list)
    plans = {name: Plan(1, 1, plan.bulk) if quick else plan for name, plan in PLANS.items()}
    for left in reversed(range(1 if quick else IMPORT_ROUNDS)):
        with stores(interface, 0.1 if quick else 1, brokers, plans) as time_both:
            for feature in IMPORTS if left else plans:
                rounds = min(plans[feature].rounds, MAX_CLI_ROUNDS if interface == "CLI" else inf)
                taken[feature] += [time_both(feature) for _ in range(rounds)]
    return [
        cell(*zip(*taken[name], strict=True), plan) if taken[name][0][0] else ""
        for name, plan in PLANS.items()
    ]


def cell(usual, large, plan):
    usual_ms, large_ms = (1000 * statistics.median(s for s, _ in rounds) for rounds in (usual, large))
    growth = large_ms / usual_ms / (10 if plan.bulk else 1)
    return f"{shown(usual_ms)} / {shown(large_ms)} ({growth:.2f}x, {large[-1][1]:.0f} MB)"


def shown(ms):
    return f"{ms:,.{0 if ms >= 100 else 1 if ms >= 1 else 2}f}"


def main():
    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=INTERFACES, default=INTERFACES)
    options = parser.parse_args()
    columns = []
    for interface in options.only:
        with Broker() if interface == "Kafka" else nullcontext() as broker:
            columns.append(column(interface, options.quick, broker and broker.address))
    print("In ms at the usual size / at ten times (growth in cost, memory at ten times)\n")
    print_table(("Feature", *options.only), zip(PLANS, *columns, strict=True))


if __name__ == "__main__":
    main()
