"""Input size limits that prevent overflow and memory exhaustion."""

MAX_MAGNITUDE = 1e100  # Squares and sums of squares stay finite.

MAX_LEVELS = 10
MAX_RESULT_ENTRIES = 25_000_000  # For a joint covariance matrix or an array of posterior samples.

# For the lowest fidelity level. Divided by k when k outputs are modelled separately.
KRIGING_MAX_FIRST_LEVEL_SAMPLES = 500_000
# For the total of the other levels. Divided by √k when k outputs are modelled separately.
KRIGING_MAX_LINKED_SAMPLES = 10_000
KRIGING_MAX_INPUTS = 200  # Each category label counts as one input.
KRIGING_MAX_OUTPUTS = 1_000_000
KRIGING_MAX_SEPARATE_OUTPUTS = 500  # Outputs that each have a separate model.
KRIGING_MAX_VALUES = 50_000_000  # Rows × outputs, summed over levels.
KRIGING_MAX_FACTOR_ENTRIES = (
    300_000_000  # A structure stores n² entries for a level with n samples.
)

WAVELET_MAX_INPUTS = 3
WAVELET_MAX_OUTPUTS = 1_000
WAVELET_MAX_VALUES = 2_000_000  # Rows × outputs, summed over levels.


def check_sizes(family: str, *sizes: tuple[str, int, int]) -> None:
    """Raise `ValueError` for the first `(description, size, limit)` with `size > limit`."""
    for description, size, limit in sizes:
        if size > limit:
            raise ValueError(
                f"there are {size:,} {description}, and the limit for {family} is {limit:,}"
            )


def check_result_size(entry_count: int, description: str) -> None:
    """Raise `ValueError` if `entry_count`, which may be quadratic in `len(X)`, is too large."""
    if entry_count > MAX_RESULT_ENTRIES:
        raise ValueError(
            f"{description} requires {entry_count:,} entries, "
            f"and the limit is {MAX_RESULT_ENTRIES:,}: pass fewer points in X"
        )


MAX_CELLS = 200_000_000  # Of a table, and of the series built from it.
