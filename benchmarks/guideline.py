"""MGI for a bank's help desk, whose customers later ask what they had come about.

The built-in guideline skips plain questions, so it drops just that. Each customer says one question from
Banking77 (PolyAI, CC BY 4.0), and a favourite thing and two lines of small talk from Synthetic-Persona-Chat
(Google, CC BY 4.0). This fills a folder with no model, and then runs `keepworth train guideline` on it.
"""

import argparse
import csv
import random
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import keepworth
from keepworth.processors.text.words import content_words

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
FAVOURITE = re.compile(r"^My favorite (\w+(?: \w+)?) is (\w+(?: \w+)?)\.$", re.M)
SMALL_TALK = re.compile(r"^User \d: ((?:Hi|Hello|Thanks?|That|What|How|Do you)\b[^.\n]{0,40}[?!])$", re.M)
# Sized for a 2B model on one core.
SETTINGS = "--answered false --judged false --train-group 2 --guideline-steps 1 --guideline-batch 12"
SETTINGS += " --guideline-validation 16 --llm-concurrency 4 --llm-timeout-s 1800"


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def requests(path):
    """Each question that has two words of its intent's name. Those words are the right answer."""
    for row in rows(path):
        said = content_words(row["text"])
        words = [word for word in row["category"].lower().split("_") if content_words(word) & said]
        if len(words) == 2:
            yield " ".join(row["text"].split()), " ".join(words)


def events(banking, personas, banks, seed):
    draw, text = random.Random(seed), "\n".join(cell for row in rows(personas) for cell in row.values())
    favourites, small_talk = sorted({*FAVOURITE.findall(text)}), sorted({*SMALL_TALK.findall(text)})
    for number, (request, topic) in enumerate(draw.sample(list(requests(banking)), banks)):
        bank, (kind, favourite) = {"bank": f"customer-{seed}-{number}"}, draw.choice(favourites)
        said = [request, f"My favorite {kind} is {favourite}.", *draw.sample(small_talk, 2)]
        for at, line in enumerate(draw.sample(said, len(said))):
            yield bank | {"type": "turn", "id": f"t{at}", "time": START + timedelta(minutes=at), "text": line}
        for name, query, reference in (
            ("request", "What did I ask the bank about?", topic),
            ("favourite", f"What is my favorite {kind}?", favourite),
        ):
            task = bank | {"task": name, "context": name, "time": START + timedelta(days=1)}
            yield task | {"type": "retrieval", "id": f"r-{name}", "query": query, "memories": []}
            yield task | {"type": "outcome", "id": f"o-{name}", "success": False, "reference": reference}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking", type=Path, help="Banking77's train.csv")
    parser.add_argument("personas", type=Path, help="a CSV file of Synthetic-Persona-Chat")
    parser.add_argument("--llm-url", required=True)
    parser.add_argument("--folder", required=True)
    parser.add_argument("--banks", type=int, default=130)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with keepworth.connect(options.folder, flush_timeout_s=600) as kw:
        kw.send(events(options.banking, options.personas, options.banks, options.seed))
        kw.flush()
    where = ["--data", options.folder, "--llm-url", options.llm_url]
    command = [sys.executable, "-m", "keepworth", "train", "guideline", *where, *SETTINGS.split()]
    sys.exit(subprocess.run(command, check=False).returncode)


if __name__ == "__main__":
    main()
