"""Whether a later statement replaces an earlier one: a logistic regression over what the two share."""

from math import exp, log, log1p, sqrt
from typing import NamedTuple

import numpy as np

from keepworth.processors.policy.extractive.classifier import HEADS, Classifier, Reading
from keepworth.processors.policy.extractive.network import Vector
from keepworth.processors.policy.extractive.wording import Wording, wording
from keepworth.processors.text.words import overlap

_PEOPLE, _EVENTS = (HEADS["section"].index(name) for name in ("people", "events"))
# A person has one of these at a time. A second tool, supplier or pet may well stand beside the first.
SINGLE_VALUED = ("name", "home", "age", "partner", "job", "car", "plan", "diet", "contact")
_SINGLE = np.isin(HEADS["attribute"], SINGLE_VALUED)
_TERSE_STEMS, _USUAL_STEMS = 5, 8
SIGN_OF_CHANGE = 0.15
_JUDGED_FROM, _JUDGES_SHARE = -2.5, 0.5  # From these log-odds, the judge is asked too.
# Friends' chat is full of news, and little of it undoes anything. Longer pairs need more evidence.
_DOUBT_OF_CHAT, _TERSE_CHARS = 10.0, 140
_JUDGED_CHARS = 150  # It costs by the word.
_ANNOUNCED_CREDIT, _SHARED_WORD_CREDIT = 1.3, 1.0


class Claim(NamedTuple):
    text: str
    wording: Wording
    reading: Reading


def claims(earlier: str, later: str, classifier: Classifier) -> tuple[Claim, Claim]:
    """Only the later goes through the encoder: it is new, so the index needs its vector anyway."""
    return Claim(earlier, wording(earlier), classifier.glance(earlier)), Claim(
        later, wording(later), classifier.read(later)
    )


def chance_of_replacing(old: Claim, new: Claim, cosine: float, classifier: Classifier) -> float:
    """`cosine` is by the classifier's encoder. The later statement's own wording counts too."""
    if old.wording.speaker != new.wording.speaker and old.wording.speaker and new.wording.speaker:
        return 0.0
    if new.wording.is_past and old.wording.frame == new.wording.frame:  # A second walk undoes no first one.
        return 0.0
    if old.wording.is_past and old.reading.section == "events" and not old.wording.stems & new.wording.stems:
        return 0.0
    if not _could_replace(old, new) or _is_other_subject(old, new):
        return 0.0
    weights, buckets = classifier.weights, new.reading.buckets[new.reading.buckets > 0]
    by_words = weights["pair_hashed"].take(buckets).sum(dtype=np.float32) / sqrt(len(buckets))
    logit = float(pair_features(old, new, cosine) @ weights["pair"] + by_words)
    logit += _credit(old.wording, new.wording) * new.reading.change**2
    if old.wording.frame != new.wording.frame:
        logit -= _DOUBT_OF_CHAT * log(max(1.0, len(old.text + new.text) / _TERSE_CHARS))
    is_english_news = new.reading.language == "en" and new.reading.change >= SIGN_OF_CHANGE
    if is_english_news and len(old.text + new.text) <= _JUDGED_CHARS and logit > _JUDGED_FROM:
        logit += _JUDGES_SHARE * (classifier.relation("replaces", [(old.text, new.text)])[0] - logit)
    return 1 / (1 + exp(-logit))


def _credit(old: Wording, new: Wording) -> float:
    """Once a speaker briefly announces a change, a stale fact costs more than a wrong mark."""
    brevity = min(1.0, _USUAL_STEMS / (len(new.stems) or 1))
    return brevity * (_ANNOUNCED_CREDIT + _SHARED_WORD_CREDIT * bool(old.stems & new.stems))


def _could_replace(old: Claim, new: Claim) -> bool:
    """Being on one subject is not enough: it takes a sign of change, or another value for the same thing."""
    before, after = old.wording, new.wording
    if new.reading.change >= SIGN_OF_CHANGE or before.frame == after.frame:
        return True
    if max(len(before.stems), len(after.stems)) <= _TERSE_STEMS:  # The model was trained mostly on such.
        return True
    if before.stems & after.stems and before.values - after.values and after.values - before.values:
        return len(after.stems) <= 2 * _USUAL_STEMS
    same_start = before.gist.split()[:2] == after.gist.split()[:2]
    opposite = before.negated != after.negated and overlap(before.stems, after.stems) >= 0.3
    single = np.sqrt(old.reading.attributes * new.reading.attributes)[_SINGLE].sum() >= 0.4
    return len(after.stems) <= _USUAL_STEMS and bool(same_start or opposite or single)


def _is_other_subject(old: Claim, new: Claim) -> bool:
    """A relative's news is not the speaker's. Only news of health may take a safety need out of the core."""
    before, after = old.reading.section, new.reading.section
    if after == "people" != before and new.wording.subject[:4] not in old.wording.gist:
        return True
    is_need = before == "health" and old.reading.core >= 0.5
    return is_need and after != "health" and not old.wording.stems & new.wording.stems


def pair_features(old: Claim, new: Claim, cosine: float) -> Vector:
    """Each kind of likeness counts alone, and again as far as the later statement tells of a change."""
    before, after = old.reading, new.reading
    attributes, sections = (
        np.sqrt(before.attributes * after.attributes),
        np.sqrt(before.sections * after.sections),
    )
    english, single = before.language == after.language == "en", float(attributes[_SINGLE].sum())
    shared = overlap(old.wording.stems, new.wording.stems)
    # The encoder knows only English, so its cosine counts apart in other languages.
    likeness = [1.0, english, 2 * cosine * english, 2 * min(cosine, 0.35) * english, cosine * (not english)]
    likeness += [shared, shared > 0, single, attributes[~_SINGLE][1:].sum(), sections.sum()]
    people = before.sections[_PEOPLE], after.sections[_PEOPLE]
    subjects = [abs(people[0] - people[1]), (old.wording.subject != new.wording.subject) * max(people)]
    return np.array(
        [
            *likeness,
            *(after.change * each for each in likeness),
            *subjects,
            *_contrasts(old.wording, new.wording, single, after.change, cosine),
            *attributes[1:],
            *sections,
            *before.sections,
            after.sections[_EVENTS],
            before.core,
        ],
        np.float32,
    )


def _contrasts(old: Wording, new: Wording, single: float, change: float, cosine: float) -> list[float]:
    """Signs in the words that the later statement gives another value, or only adds to the earlier."""
    other_value = bool(old.values - new.values and new.values - old.values)
    same_start = old.gist.split()[:2] == new.gist.split()[:2]
    elaborates = old.stems <= new.stems
    return [
        *(other_value * each for each in (1.0, single, same_start, change, cosine)),
        *(same_start, same_start * single, old.gist.split()[:3] == new.gist.split()[:3]),
        *(old.frame == new.frame, bool(old.values & new.values)),
        *(elaborates, elaborates and not new.negated, bool(new.owned & old.stems), new.adds),
        *(old.negated, new.negated, new.negated and not old.negated),
        (old.negated != new.negated) * overlap(old.stems, new.stems),
        *(bool(old.subject) and old.subject == new.subject, old.speaker != new.speaker),
        log1p(max(0, len(old.stems) + len(new.stems) - _USUAL_STEMS)) / 2,
    ]
