"""A run's report: one page with curves, which needs no server and holds no user's text."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from keepworth.calls.releases import ReleaseView
from keepworth.trainer.data.episodes import Dataset
from keepworth.trainer.mgi.loop import Draft
from keepworth.trainer.runs.curves import Series

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Keepworth training run</title><style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
td, th { text-align: left; vertical-align: top; padding: .2rem 1.2rem .2rem 0; white-space: pre-wrap }
tr + tr { border-top: 1px solid #ddd } table { border-collapse: collapse; margin-bottom: 1rem }
pre { white-space: pre-wrap; background: #f5f5f5; padding: .8rem } svg { font-size: 12px; margin-right: 1rem }
</style><h1>Training run</h1>"""
_LEFT, _TOP, _WIDTH, _HEIGHT = 40, 28, 250, 130


def write_report(
    path: Path,
    summary: str,
    dataset: Dataset,
    series: Series,
    drafts: Sequence[Draft],
    view: ReleaseView | None,
) -> None:
    parts = [_HEAD, f"<p>{escape(summary)}</p>"]
    if view:
        verdict = view.release.verdict
        rows = [("current", verdict.current), ("candidate", verdict.candidate), ("gain", verdict.gain)]
        scores = [(name, f"{value:.3f}") for name, value in sorted(view.release.scores.items())]
        held_out = f"{verdict.episodes} episodes from {verdict.banks} held-out {verdict.unit}"
        parts.append(f"<h2>Gate</h2><p>{held_out}.</p>")
        parts += [_table(("Right answers", "Mean [interval]"), rows), _table(("Score", "Mean"), scores)]
        parts.append(f"<h2>Guideline</h2><pre>{escape(view.diff or 'Unchanged.')}</pre>")
    if series:
        parts += ["<h2>Curves</h2>", *(_chart(name, points) for name, points in series.items())]
    if drafts:
        headings = ("Step", "Result", "Validation", "Patterns", "Guideline", "Batch (banks' keys)")
        parts += ["<h2>Versions</h2>", _table(headings, (_version(*item) for item in enumerate(drafts)))]
    parts += ["<h2>Data</h2>", _table(("Split", "Episodes", "Banks"), dataset.sizes())]
    parts.append(_table(("Kind", "Episodes", "Logged negatives"), dataset.kinds()))
    parts.append(_table(("Unusable", "Count"), dataset.unusable.most_common()))
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(parts), encoding="utf-8")


def _version(step: int, draft: Draft) -> Sequence[object]:
    score = "" if draft.score is None else f"{draft.score:.3f}"
    batch = " ".join(bank[:8] for bank in draft.batch)
    return step, draft.result, score, "\n".join(draft.patterns), draft.guideline, batch


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return body and f"<table>{line('th', headings)}{body}</table>"


def _chart(name: str, points: dict[int, float]) -> str:
    first, last, top = min(points), max(points), max(1.0, *points.values())
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    spots = [
        (round(_LEFT + _WIDTH * (step - first) / (last - first or 1)), round(bottom - _HEIGHT * value / top))
        for step, value in sorted(points.items())
    ]
    dots = "".join(f'<circle cx="{x}" cy="{y}" r="2" fill="#1f6f8b"/>' for x, y in spots)
    return f"""<svg width="{right + 10}" height="{bottom + 24}" role="img" aria-label="{escape(name)}">
<text x="{_LEFT}" y="16" font-weight="bold">{escape(name)}</text>
<path d="M{_LEFT} {_TOP}V{bottom}H{right}" fill="none" stroke="#999"/>
<polyline points="{" ".join(f"{x},{y}" for x, y in spots)}" fill="none" stroke="#1f6f8b"/>{dots}
<g text-anchor="end"><text x="{_LEFT - 5}" y="{_TOP + 4}">{top:.1f}</text>
<text x="{_LEFT - 5}" y="{bottom}">0</text>
<text x="{right}" y="{bottom + 16}">step {last}</text></g>
<text x="{_LEFT}" y="{bottom + 16}">{first}</text></svg>"""
