"""The mark of a restore that is under way, in a store that stays open meanwhile. It is a document."""

from msgspec import Struct

from keepworth.schemas.stored.api_keys import KEYRING_TENANT

RESTORE_SHELF, RESTORE_NAME = "restore", "unfinished"
WHOLE_STORE = KEYRING_TENANT  # Only an operator can write there.
UNFINISHED = (
    "A restore has not finished, so the store holds only part of its backup. If it is no longer running, "
    "run `keepworth restore` again with the same file."
)


class Restore(Struct):
    """`backup` is a hash of the file that is being loaded, or null if none is."""

    backup: str | None = None
