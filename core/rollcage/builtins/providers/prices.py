"""List prices, from the data that ships with `genai-prices`. Nothing is fetched."""

from collections.abc import Callable

from rollcage.records import Usage


def price_list(model: str, url: str) -> Callable[[Usage], float] | None:
    """What this model costs at this address, if that is known."""
    if not url.startswith("https://"):  # spares a local server most of a second of imports
        return None
    import genai_prices

    def cost(usage: Usage) -> float:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=min(usage.cache_read_tokens, usage.input_tokens),
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(genai_prices.calc_price(counts, model, provider_api_url=url).total_price)

    try:
        cost(Usage())
    except LookupError:
        return None
    return cost
