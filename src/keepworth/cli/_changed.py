"""What a change did, as the commands that change memories print it."""

from keepworth.calls import Changed
from keepworth.cli._command import print_json, print_text


def print_changed(
    changed: Changed, also: str = "These said the same, and are now forgotten", *, as_json: bool
) -> None:
    """`also` says what became of the other memories that it reached."""
    if as_json:
        print_json(changed)
    elif changed.also:
        print_text(f"{also}: {', '.join(changed.also)}.")
