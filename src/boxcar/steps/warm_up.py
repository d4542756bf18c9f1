"""Which batch sizes a GPU runs before it serves, as the first batch of each size is slow."""

_MOST_SIZES = 64


def warm_up_batches(max_batch: int) -> list[int]:
    """The two ends come first, so that TensorRT's provider has then seen the whole range."""
    return list(dict.fromkeys([max_batch, *range(1, min(max_batch, _MOST_SIZES) + 1)]))
