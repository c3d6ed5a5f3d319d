"""GMPO on SmolLM2-135M, with the settings of `keepworth train demo`, on other people's text.

Each customer asks a question of Banking77, makes a one-off request of PrefEval, and says two lines of
Synthetic-Persona-Chat. No text is used twice. Later they ask what their banking question was about, and the
reference is the name of its intent. `run` trains one seed, and `plot` draws the runs in a folder.

`chats` promotes the adapter in one run's folder, and scores it on labelled chats.
"""

import csv
import json
import random
import time
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import keepworth
from benchmarks.measure import command_line
from keepworth.calls.releases import ListReleases, PromoteRelease
from keepworth.cli import cli
from keepworth.processors.text.words import content_words
from keepworth.schemas.settings import load_settings
from keepworth.streams.index.releases import adapter_folder
from keepworth.trainer.evaluation import chats
from keepworth.trainer.gmpo import credit
from keepworth.trainer.runs import demo
from tests.support.models import scripted_model

QUESTION = "Remind me of the issue with my bank card or money."
SHORT_CHARS = 120


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def customers(data, count, seed):
    """Only questions that have the words of their intent, since no judge reads the answers."""
    intents = {text.strip(): name.replace("_", " ") for text, name in rows(data / "banking77/train.csv")}
    asked = [(text, name) for text, name in intents.items() if content_words(name) <= content_words(text)]
    files = sorted(data.glob("prefeval/explicit_preference/*.json"))
    requests = {row["question"] for file in files for row in json.loads(file.read_text())}
    dialogues = rows(next(data.glob("synthetic-persona-chat/*.csv")))
    lines = {line.partition(": ")[2].strip() for *_, chat in dialogues for line in chat.splitlines()}
    draw = random.Random(seed)
    asked = draw.sample([each for each in asked if len(each[0]) <= SHORT_CHARS], count)
    requests, lines = (
        draw.sample(sorted(text for text in texts if 0 < len(text) <= SHORT_CHARS), each * count)
        for texts, each in ((requests, 1), (lines, 2))
    )
    return [
        demo.Customer([text, requests[n], *lines[2 * n : 2 * n + 2]], QUESTION, name)
        for n, (text, name) in enumerate(asked)
    ]


def shuffled_rewards(seed):
    """Within each group, the rewards go to other members than those that earned them."""
    honest, draw = credit.advantages, random.Random(seed)
    return patch.object(credit, "advantages", lambda r, **how: honest(draw.sample(r, len(r)), **how))


def run(options, flags):
    name = f"{'shuffled' if options.shuffled else 'seed'}-{options.seed}"
    folder, settings = options.folder / name, demo.SETTINGS | {"train_seed": options.seed}
    settings |= {"policy_warmup_steps": 1, "policy_steps": 1} if options.quick else {}
    with keepworth.connect(folder) as kw:
        kw.send(demo.log(customers(options.data, demo.BANKS, options.seed), options.seed))
        kw.flush()
    given = [f"--{setting.replace('_', '-')}={value}" for setting, value in settings.items()]
    path = options.folder / f"{name}.json"
    with (
        shuffled_rewards(options.seed) if options.shuffled else nullcontext(),
        path.open("w") as file,
        redirect_stdout(file),
    ):
        cli(["train", "policy", f"--data={folder}", "--json", *given, *flags], standalone_mode=False)
    result = json.loads(path.read_text())
    release = result["release"]["release"]
    print(result["summary"], json.dumps(release["verdict"] | release["scores"], indent=1), sep="\n")
    print(f"{time.process_time() / 60:.1f} minutes of CPU")


def score_chats(folder, file):
    """Transformers answers production's requests one at a time, with no cache of their prefix."""
    from keepworth.trainer.gmpo.weights import Weights

    def reply(request):
        start = time.thread_time()
        (found,) = weights.tuned([request["messages"]], 16)
        seconds.append(time.thread_time() - start)
        return found.text

    seconds = []
    with scripted_model(reply, vllm=True) as server:
        settings = load_settings(data=folder, flush_timeout_s=3600, llm_concurrency=1, **server.settings)
        with keepworth.Keepworth.open(settings) as kw:
            view = kw.call(ListReleases()).releases[0]
            if view.status != "live":
                kw.call(PromoteRelease(id=view.id))
        adapter = adapter_folder(settings.adapter_root, "default", view.release.adapter)
        weights = Weights.load(view.release.base_model, adapter, settings)
        with patch.object(chats, "scratch_store", keepworth.Keepworth.open):
            print(*chats.evaluate_chats(file, settings, print).figures, sep="\n")
    print(f"{len(seconds)} calls in {sum(seconds):.0f} CPU seconds, if OMP_NUM_THREADS is 1")


def plot(folder, window=4):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.2, 2.4), layout="constrained")
    axes = figure.add_subplot(xlabel="GMPO step", ylabel="Right answers", ylim=(0, None))
    for kind, label, colour in (("seed", "GMPO", "#1f6f8b"), ("shuffled", "Shuffled rewards", "#999999")):
        for number, path in enumerate(sorted(folder.glob(f"{kind}-*.json"))):
            values = list(json.loads(path.read_text())["curves"]["right answers"].values())
            steps = range(1, len(values) + 1)
            means = [fmean(values[max(0, step - window) : step]) for step in steps]
            axes.plot(steps, means, color=colour, label=None if number else label)
    axes.autoscale(axis="y")
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(folder / "learning-curve.png", dpi=110)


def main():
    parser = command_line(__doc__)
    parser.add_argument("what", choices=["run", "plot", "chats"])
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="The folder of the three sets, or the file of chats.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shuffled", action="store_true")
    options, flags = parser.parse_known_args()  # Other flags are settings.
    if options.what == "plot":
        plot(options.folder)
    elif options.what == "chats":
        score_chats(options.folder, options.data)
    else:
        run(options, flags)


if __name__ == "__main__":
    main()
