"""Removes secrets from text before it reaches the journal. Every pattern runs in linear time."""

import re
from typing import Any

from keepworth.processors.intake.labelled_secrets import labelled_secrets
from keepworth.schemas import limits

REDACTED = "[redacted]"

# The start of a word, also in JSON text, where an escape such as \n may come just before it.
_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4}))"
_KEY = re.compile(
    _START
    + r"""(?:
        sk-(?=[\w-]{0,200}[A-Z0-9])[\w-]{20,}      # OpenAI, Anthropic and their imitators
      | [sr]k_(?:live|test)_\w{16,} | whsec_\w{20,}  # Stripe
      | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
      | (?:AKIA|ASIA)[0-9A-Z]{16}\b
      | AIza[\w-]{35,} | ya29\.[\w.-]{20,}
      | xox[abeoprs]-[\w-]{10,}
      | (?:hf|npm|gsk|r8)_[A-Za-z0-9]{30,} | pypi-[\w-]{50,} | xai-[A-Za-z0-9]{30,}
      | SG\.[\w-]{16,}+\.[\w-]{16,}
      | kw_[0-9a-f]{12}_[\w-]{20,}
      | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}         # JSON Web Tokens
    )""",
    re.VERBOSE | re.ASCII,
)
# A header with no key after it is only being talked about.
_GAP = r"""(?:[\s"'>]|\\[nr]|\ \+\ )"""
_PRIVATE_KEY = re.compile(
    rf"""-----BEGIN\ [A-Z ]{{0,20}}PRIVATE\ KEY[A-Z ]{{0,8}}-----
        (?:{_GAP}++(?:Proc-Type|DEK-Info|Version|Comment):\ [^\n\\]{{1,100}}+){{0,4}}+
        (?:{_GAP}*+[A-Za-z0-9+/=]{{16,}}+ | (?=\r?\n[A-Za-z0-9+/=]++\r?\n-----END))++
        (?:(?:{_GAP}++[A-Za-z0-9+/=.]{{1,15}}+){{0,2}}{_GAP}*+-----END\ [A-Z ]{{0,40}}-----)?""",
    re.VERBOSE,
)
_IN_URL = re.compile(
    r"""://[^\s/:@]{0,200}+:
        (?P<value>(?![$<{]|(?i:pass(?:word)?)@)[^\s/@]{1,200}+(?:@[^\s/@?"',;]{1,50}+(?=@)){0,3}+)(?=@)""",
    re.VERBOSE,
)
_CARD = re.compile(
    _START
    + r"""(?<!\+)(?<!\d\.)                          # Not a phone number, nor a fraction's digits
        (?:\d{13,19} | \d{4}([ -])\d{4}\1\d{4}\1\d{4} | \d{4}([ -])\d{6}\2\d{4,5})(?!\w|-\d|\.\d)""",
    re.VERBOSE | re.ASCII,
)
_USUAL_CARD = re.compile(r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}")
_RARE_CARD = re.compile(r"4(?:\d{12}|\d{18})|3[0689]\d{12}")  # Barcodes and phone numbers look the same.
_CARD_WORD = re.compile(
    r"card|visa|amex|diners|karte|carte|tarjeta|cart[aã]|kaart|карт|卡|カード|카드", re.IGNORECASE
)
_OTHER_NUMBER = re.compile(
    r"\b(?:order|tracking|parcel|invoice|barcode|serial|imei|ref|reference|id|ticket|timestamp)\b\D{0,14}$",
    re.IGNORECASE,
)
_CONTEXT_CHARS = 40
_HAS_KEY = re.compile(r"[\w.-]{15}", re.ASCII).search
_HAS_DIGITS = re.compile(r"\d{4}[ -]?\d{4}", re.ASCII).search


def redact(text: str) -> str:
    """The result is never longer than the text, and redacting it again changes nothing."""
    while (masked := _redact_once(text)) != text:  # A mask can bring another value close to its label.
        text = masked
    return text


def redact_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: _redacted(key, value) for key, value in metadata.items()}


def _redacted(key: str, value: Any) -> Any:
    """The key may be the label that shows a value to be a secret, as "password" does."""
    if isinstance(value, list):
        return [_redacted(key, each) for each in value]
    if not isinstance(value, str):
        return value
    label = f"{key}: "
    masked = redact(label + value)
    return (masked.removeprefix(label) if masked.startswith(label) else redact(value))[: limits.NAME_CHARS]


def _redact_once(text: str) -> str:
    if _HAS_KEY(text):
        text = _KEY.sub(_mask, text)
    if _HAS_DIGITS(text):
        text = _CARD.sub(_mask_card, text)
    if "-----BEGIN" in text:
        text = _PRIVATE_KEY.sub(_mask, text)
    if "://" in text:
        text = _IN_URL.sub(_mask_value, text)
    parts, kept_from = [], 0
    for start, end in labelled_secrets(text):
        parts += [text[kept_from:start], _blank(text[start:end])]
        kept_from = end
    return "".join([*parts, text[kept_from:]])


def _blank(secret: str) -> str:
    return REDACTED if len(secret) >= len(REDACTED) else "x" * len(secret)


def _mask(match: re.Match[str]) -> str:
    return _blank(match[0])


def _mask_value(match: re.Match[str]) -> str:
    return match[0][: match.start("value") - match.start()] + _blank(match["value"])


def _mask_card(match: re.Match[str]) -> str:
    """Order and tracking numbers are long too, so a card needs an issuer's prefix and a valid check digit."""
    digits = re.sub(r"\D", "", match[0])
    luhn = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(digits[::-1]))
    before = match.string[max(0, match.start() - _CONTEXT_CHARS) : match.start()]
    if _CARD_WORD.search(before + match.string[match.end() : match.end() + _CONTEXT_CHARS]):
        is_card = _USUAL_CARD.fullmatch(digits) or _RARE_CARD.fullmatch(digits)
    else:
        is_card = None if _OTHER_NUMBER.search(before) else _USUAL_CARD.fullmatch(digits)
    return REDACTED if luhn % 10 == 0 and is_card else match[0]
