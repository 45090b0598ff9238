"""What a model's tokens cost."""

from typing import Annotated

from msgspec import Meta, Struct

from gateway.core.events import Usage

Dollars = Annotated[float, Meta(ge=0, le=1e9)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens. Without a price of their own, cached tokens cost as other input does."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None

    def of(self, usage: Usage) -> float:
        cost = usage.input_tokens * self.input + usage.output_tokens * self.output
        if self.cached is not None:
            cost += usage.cached_tokens * (self.cached - self.input)
        if self.cache_write is not None:
            cost += usage.cache_write_tokens * (self.cache_write - self.input)
        return max(0.0, cost / 1e6)


class ListPrice(Struct, frozen=True):
    """Whatever the vendor at this address asks, if it is one that publishes prices."""

    url: str
    profile: str | None = None  # the built-in profile's name, which tells the vendor behind a proxy
