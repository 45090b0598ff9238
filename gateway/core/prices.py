"""What a model's work costs."""

from typing import Annotated

from msgspec import Meta, Struct

from gateway.core.events import Usage

Dollars = Annotated[float, Meta(ge=0, le=1e9)]

REPORTED_UNITS = "units"  # the key in a usage's `native` for what a server has reported of `Units`


class Units(Struct, frozen=True):
    """What some routes are billed by in place of tokens."""

    audio_seconds: float = 0  # that were transcribed or translated
    characters: int = 0  # that were spoken
    searches: float = 0  # of a reranker
    images: int = 0  # that were drawn or edited


NO_UNITS = Units()


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens. Without a price of their own, cached tokens cost as other input does."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None
    characters: Dollars = 0  # for a million
    audio_minute: Dollars = 0
    search: Dollars = 0
    image: Dollars = 0

    def of(self, usage: Usage, units: Units = NO_UNITS) -> float:
        cost = usage.input_tokens * self.input + usage.output_tokens * self.output
        if self.cached is not None:
            cost += usage.cached_tokens * (self.cached - self.input)
        if self.cache_write is not None:
            cost += usage.cache_write_tokens * (self.cache_write - self.input)
        cost += units.characters * self.characters
        by_unit = units.audio_seconds / 60 * self.audio_minute + units.searches * self.search
        return max(0.0, cost / 1e6) + by_unit + units.images * self.image


class ListPrice(Struct, frozen=True):
    """Whatever the vendor at this address asks, if it is one that publishes prices."""

    url: str
    profile: str | None = None  # the built-in profile's name, which tells the vendor behind a proxy
