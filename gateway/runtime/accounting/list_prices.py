"""The vendors' published prices, from the data that `genai-prices` ships. Nothing is fetched."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gateway.core.events import Usage
from gateway.core.prices import NO_UNITS, ListPrice, Units

# The library's name for the vendor of each of these profiles.
_VENDORS = {"openai": "openai", "anthropic": "anthropic", "azure": "azure", "gemini": "google"}

# Loading the library takes about a second, and agents may have filled the loop's own pool.
_thread = ThreadPoolExecutor(1, "gateway-prices")


def may_be_listed(price: ListPrice) -> bool:
    """A gateway that has only servers of its own never loads the library."""
    return price.profile in _VENDORS or price.url.startswith("https://")


async def list_cost(price: ListPrice, model: str, usage: Usage, units: Units = NO_UNITS) -> float | None:
    """None if the vendor or its model is not known."""
    return await asyncio.wrap_future(_thread.submit(_cost, price, model, usage, units))


def _cost(price: ListPrice, model: str, usage: Usage, units: Units) -> float | None:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        output_image_tokens=usage.output_tokens if units.images else 0,  # which cost more than text
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        audio_seconds=units.audio_seconds,
        input_audio_seconds=units.audio_seconds,
        input_characters=units.characters,
        rerank_searches=units.searches,
    )
    # The address comes first, since one vendor may sell another's model through the same protocol.
    with suppress(LookupError):
        return float(genai_prices.calc_price(counts, model, provider_api_url=price.url).total_price)
    if vendor := _VENDORS.get(price.profile or ""):
        with suppress(LookupError):
            return float(genai_prices.calc_price(counts, model, provider_id=vendor).total_price)
    return None
