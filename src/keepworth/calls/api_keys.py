"""API keys: create, list and revoke."""

import secrets
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from keepworth.calls import Call, Done, Route
from keepworth.calls._changes import file_document
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import InvalidError, NotFoundError
from keepworth.schemas.events import Label, Name
from keepworth.schemas.stored.api_keys import (
    KEYRING_SHELF,
    KEYRING_TENANT,
    KeyInfo,
    KeyScope,
    StoredKey,
    digest_of,
)
from keepworth.streams.index import listings

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node
    from keepworth.streams.index.base import Index


class NewKey(Struct):
    """`key` is shown this once."""

    key: str
    info: KeyInfo


class Keys(Struct):
    keys: list[KeyInfo]


class CreateKey(Call[NewKey], kw_only=True):
    """Make a key for the tenant. Once any key exists, the server asks every request for one."""

    route = Route("POST", "/v1/keys", "admin")
    scope: KeyScope
    name: Label = ""

    def run(self, node: "Node", caller: Caller) -> NewKey:
        if caller.tenant == KEYRING_TENANT:
            raise InvalidError("That tenant's name is reserved.")
        info = KeyInfo(secrets.token_hex(6), caller.tenant, self.scope, self.name, datetime.now(UTC))
        key = f"kw_{info.id}_{secrets.token_urlsafe(32)}"
        _store(node, StoredKey(info, digest_of(key)))
        return NewKey(key, info)


class ListKeys(Call[Keys], kw_only=True):
    """The tenant's keys, without their secrets."""

    route = Route("GET", "/v1/keys", "admin")

    def run(self, node: "Node", caller: Caller) -> Keys:
        return Keys(sorted((key.info for key in _visible(node, caller)), key=lambda info: info.created))


class RevokeKey(Call[Done], kw_only=True):
    """End a key. Other API nodes stop taking it within a few seconds."""

    route = Route("DELETE", "/v1/keys/{id}", "admin")
    id: Name

    def run(self, node: "Node", caller: Caller) -> Done:
        for key in _visible(node, caller):
            if key.info.id == self.id:
                key.info.revoked = True
                _store(node, key)
                return Done(True)
        raise NotFoundError(f"There is no key {self.id!r}.")


def stored_keys(index: "Index") -> list[StoredKey]:
    filed = listings.documents(index, KEYRING_TENANT, KEYRING_SHELF)
    return [msgspec.convert(document.body, StoredKey) for document in filed]


def _visible(node: "Node", caller: Caller) -> list[StoredKey]:
    return [key for key in stored_keys(node.index) if caller.named in (None, key.info.tenant)]


def _store(node: "Node", key: StoredKey) -> None:
    file_document(node, Caller(KEYRING_TENANT), KEYRING_SHELF, key.info.id, key)
