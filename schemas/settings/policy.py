"""The policy that turns conversations into memories."""

from typing import Any

from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator


class PolicySettings(BaseModel):
    llm_url: str | None = Field(None, description="An OpenAI-compatible server; enables the `llm` policy.")
    llm_model: str | None = Field(None, description="The model to ask for, unless the server has only one.")
    llm_api_key: SecretStr | None = Field(None, description="The API key for that server.")
    llm_options: dict[str, Any] = Field({}, description="More fields for each request; null removes one.")
    llm_concurrency: int = Field(
        16, ge=1, le=1024, description="The most banks that wait on the model at once."
    )
    llm_timeout_s: float = Field(300, gt=0, description="How long to wait for one reply.")
    llm_reply_tokens: int = Field(
        2000, ge=16, description="The longest reply; a cut-off one splits the chunk."
    )
    llm_rule_checks: bool = Field(
        True, description="Ask about each rule turn by turn, as a small model needs. It takes more calls."
    )
    chunk_tokens: int = Field(4000, ge=64, le=32_000, description="The most dialogue tokens in one round.")
    idle_s: float = Field(30, ge=0, description="Evolve a bank's turns after this much silence.")

    @field_validator("llm_url")
    @classmethod
    def _is_web_address(cls, url: str | None) -> str | None:
        try:
            return url and str(HttpUrl(url))
        except ValueError:
            raise ValueError("it must look like http://localhost:8000/v1") from None
