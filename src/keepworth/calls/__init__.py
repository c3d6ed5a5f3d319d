"""The operations. Each is written once, as a `Call` that the SDK runs or sends and the server routes."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_args

from msgspec import Meta, Struct

from keepworth.schemas.api.status import Caller, Scope

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

T = TypeVar("T")
Limit = Annotated[int, Meta(ge=1, le=1_000_000)]
Offset = Annotated[int, Meta(ge=0, le=10**9)]


class Route(NamedTuple):
    """Fields named in `path` travel there; the rest go in the query of a GET, or else in a JSON body."""

    method: Literal["GET", "POST", "DELETE"]
    path: str
    scope: Scope


class Call(Struct, Generic[T], kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request whose answer is a `T`. Its docstring describes it in the OpenAPI document."""

    route: ClassVar[Route]

    def run(self, node: "Node", caller: Caller) -> T:
        raise NotImplementedError

    @classmethod
    def answer_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]

    @classmethod
    def streams_lines(cls) -> bool:
        return bool(cls.answer_type() == Iterator[bytes])


class Done(Struct):
    """The change is durable. `visible` is False if reads do not reflect it yet."""

    visible: bool


class Changed(Done):
    """What a change to memories did.

    `versions` has the new version of each id that it named, and `also` the other memories that it hid or
    brought back.
    """

    versions: dict[str, int] = {}
    also: list[str] = []


def all_calls() -> list[type[Call[Any]]]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return sorted(Call.__subclasses__(), key=lambda call: call.route[1::-1])
