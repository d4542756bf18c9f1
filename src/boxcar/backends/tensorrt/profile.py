"""The batch sizes that a TensorRT engine is built for."""


def profile_batches(max_batch: int) -> tuple[int, int, int]:
    """The smallest, the one that it is tuned for, and the largest."""
    return 1, max(1, max_batch // 2), max_batch
