"""Which release serves a bank now, and under which instructions. Each round reads them afresh."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.stored.instructions import INSTRUCTIONS_NAME, INSTRUCTIONS_SHELF, Instructions
from keepworth.schemas.stored.releases import (
    BASE,
    CLAIMS_SHELF,
    RELEASES_SHELF,
    SERVING_NAME,
    SERVING_SHELF,
    SOURCES_SHELF,
    Claim,
    PromptForm,
    Release,
    Serving,
    Sources,
)
from keepworth.schemas.stored.tables import BANKS, bank_of
from keepworth.streams.index import listings
from keepworth.streams.index.base import Index

T = TypeVar("T")


class BankRelease(NamedTuple):
    """`guideline` is None for the built-in one. An adapter's name in vLLM is its folder's name."""

    release: str = BASE
    guideline: str | None = None
    adapter: Path | None = None
    notice: str = ""
    prompt: PromptForm = "round"


def release_for_bank(index: Index, adapter_root: Path, tenant: str, bank: bytes) -> BankRelease:
    name = serving(index, tenant).release_for(bank)
    if name == BASE:
        return BankRelease()
    found = release(index, tenant, name)
    if found is None:
        raise UnavailableError(
            "The live release is missing or was altered; run `keepworth releases rollback`."
        )
    adapter = adapter_folder(adapter_root, tenant, found.usable_adapter) if found.usable_adapter else None
    return BankRelease(name, found.guideline, adapter, found.notice, found.prompt)


def adapter_folder(adapter_root: Path, tenant: str, adapter: str) -> Path:
    """The path is ours to derive, so that no tenant's release can name another's weights, or other files."""
    return adapter_root.resolve() / f"keepworth-{bank_key(tenant, '').hex()[:16]}-{adapter}"


def serving(index: Index, tenant: str) -> Serving:
    return _read(listings.document(index, tenant, SERVING_SHELF, SERVING_NAME), Serving) or Serving()


def instructions(index: Index, tenant: str) -> Instructions:
    return as_instructions(listings.document(index, tenant, INSTRUCTIONS_SHELF, INSTRUCTIONS_NAME))


def as_instructions(body: dict[str, Any] | None) -> Instructions:
    return _read(body, Instructions) or Instructions()


def release(index: Index, tenant: str, name: str) -> Release | None:
    found = _read(listings.document(index, tenant, RELEASES_SHELF, name), Release)
    return found if found and found.id == name else None


def releases(index: Index, tenant: str) -> Iterator[Release]:
    for filed in listings.documents(index, tenant, RELEASES_SHELF):
        if (found := _read(filed.body, Release)) and found.id == filed.name:
            yield found


def claims(index: Index, tenant: str) -> Iterator[tuple[str, float]]:
    for filed in listings.documents(index, tenant, CLAIMS_SHELF):
        if claim := _read(filed.body, Claim):
            yield filed.name, claim.until


def erased_sources(index: Index, tenant: str, name: str) -> set[str]:
    """The keys of the banks that were erased after this release learned from them."""
    sources = _read(listings.document(index, tenant, SOURCES_SHELF, name), Sources) or Sources({})
    return {key for key, epoch in epochs(index, tenant, sources.banks).items() if epoch > sources.banks[key]}


def epochs(index: Index, tenant: str, keys: Collection[str]) -> dict[str, int]:
    """Another tenant's bank reads as 0, like one that does not exist."""
    found = listings.rows_by_key(index, BANKS, (BANKS.key(bytes.fromhex(key)) for key in keys))
    rows = {bank_of(key).hex(): row for key, row in found.items()}
    return dict.fromkeys(keys, 0) | {key: row.epoch for key, row in rows.items() if row.tenant == tenant}


def _read(body: dict[str, Any] | None, kind: type[T]) -> T | None:
    """An administrator can file any body under any name; one that we did not write counts as absent."""
    try:
        return None if body is None else msgspec.convert(body, kind)
    except msgspec.ValidationError:
        return None
