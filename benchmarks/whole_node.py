"""CPU seconds for a whole node to drain a backlog, from intake to the index, beside another version.

Each run is a process that uses the public API alone. The versions run at the same time, so that a slow
spell of the machine hits both, and the table has medians.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import keepworth
from benchmarks.measure import command_line, print_table, statements

ROOT = Path(__file__).parents[1]


def drain(path, settings):
    """On Kafka the backlog is in the public topics before the node opens. Writing it there is not timed."""
    events = [json.loads(line) for line in Path(path).read_text().splitlines()]
    if settings:
        with keepworth.Producer(**settings) as producer:
            producer.send(events)
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder, keepworth.connect(folder, **settings) as kw:
        kw.send(() if settings else events)
        status = kw.flush()
        assert status.turns + status.retrievals + status.outcomes == len(events)
        print(time.process_time() - started)


def timed(source, path, settings):
    code = f"from benchmarks.whole_node import drain; drain({str(path)!r}, {settings!r})"
    environment = os.environ | {"PYTHONPATH": str(source)}
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment))


def main():
    # These import the internals of this version, which a child that runs another must not.
    from benchmarks.kafka_load import tasks
    from tests.support.kafka import Broker, fresh_topics

    parser = command_line(__doc__)
    parser.add_argument("--against", type=Path, required=True, help="the `src` folder of another checkout")
    options = parser.parse_args()
    scale, rounds = (10, 1) if options.quick else (1, 3)
    texts = enumerate(islice(statements(0), 3_000 // scale))
    turns = [{"type": "turn", "bank": str(number % 100), "text": text} for number, text in texts]
    loads = {
        "retrievals and outcomes": list(islice(tasks(), 100_000 // scale)),
        "assistant's turns": [turn | {"role": "assistant"} for turn in turns],
        "users' facts": turns,
    }
    with Broker() as broker, tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        hosts = {"Embedded": dict, "Kafka, 8 partitions": lambda: fresh_topics(broker.address, partitions=8)}
        sources, path, rows = (ROOT / "src", options.against.resolve()), Path(folder) / "events.jsonl", []
        for load, events in loads.items():
            path.write_text("\n".join(map(json.dumps, events)))
            for host, settings in hosts.items():
                runs = [
                    list(pool.map(timed, sources, [path] * 2, [settings(), settings()]))
                    for _ in range(rounds)
                ]
                ours, theirs = map(statistics.median, zip(*runs, strict=True))
                rows.append((host, f"{len(events):,} {load}", ours, theirs, ours / theirs))
    print_table(["Host", "Backlog", "CPU s", "The other's", "Ratio"], rows)


if __name__ == "__main__":
    main()
