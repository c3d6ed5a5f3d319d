"""What training has asked of model servers. Each run is one document, which grows as the run goes on."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from keepworth.schemas.stored.releases import BankKey

USAGE_SHELF = "training-usage"
Role = Literal["policy", "critic", "answerer"]
Amount = Annotated[int, Meta(ge=0, le=1 << 53)]


class RunUsage(Struct):
    """Each role's prompt and completion tokens. They are shared among the `banks` by these weights."""

    tokens: dict[Role, tuple[Amount, Amount]]
    banks: dict[BankKey, Amount]
