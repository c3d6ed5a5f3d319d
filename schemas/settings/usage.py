"""What tokens cost. No price is built in, since providers change theirs."""

from typing import Annotated

from pydantic import BaseModel, Field

PRICE = r"^\d{1,9}(\.\d+)?, ?\d{1,9}(\.\d+)?$"
Price = Annotated[str, Field(pattern=PRICE)]


class UsageSettings(BaseModel):
    llm_price: Price | None = Field(
        None, description="For `usage`: the price of a million prompt and completion tokens, as `0.15,0.6`."
    )
    critic_price: Price | None = Field(None, description="Like `llm_price`, for a critic of its own.")
    answerer_price: Price | None = Field(None, description="Like `llm_price`, for an answerer of its own.")
