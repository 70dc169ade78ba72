"""Generated retail panels: `ctrs.forecast` against a global LightGBM model, and its hierarchies."""

from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

import ctrs
from benches.harness import Case

HORIZON = 8
QUANTILES = tuple(decile / 10 for decile in range(1, 10))
ROLES = {"inputs": ["price", "promotion"], "static_inputs": ["store", "brand"]}
FAMILIES = {
    "Independent": {},
    "Strongly correlated": {"common_std": 0.2, "own_std": 0.05},
    "Sparse counts": {"mean_sales": 0.3, "common_std": 0.1},
    "Ragged starts": {"common_std": 0.1, "late_fraction": 0.6},
    "Prices and promotions": {"common_std": 0.05, "input_strength": 1},
}


def generate_panel(
    seed: int,
    series_count: int,
    *,
    week_count: int = 112,
    mean_sales: float = 100,
    own_std: float = 0.15,
    common_std: float = 0,
    late_fraction: float = 0,
    input_strength: float = 0,
) -> pd.DataFrame:
    """Generate weekly Poisson sales, of 10 brands in each store.

    The log rate has noise and a random walk for each series, and of `common_std` for each store
    and for the whole panel. A `late_fraction` of the series start in a random week.
    """
    rng, shape = np.random.default_rng(seed), (series_count, week_count)
    stores, brands = np.divmod(np.arange(series_count), 10)

    def draw_paths(count: int) -> np.ndarray:
        noise, changes = rng.normal(size=(2, count, week_count))
        return noise + 0.2 * changes.cumsum(axis=1)

    log_rates = rng.normal(0, 0.7, (series_count, 1)) + own_std * draw_paths(series_count)
    log_rates += common_std * (draw_paths(1) + 0.5 * draw_paths(stores[-1] + 1)[stores])
    # A brand runs each promotion in most stores at once.
    promotions = rng.choice(3, (10, week_count), p=[0.8, 0.12, 0.08])[brands]
    promotions *= rng.random(shape) < 0.8
    log_prices = rng.normal(0, 0.05, shape) - (promotions > 0) * rng.uniform(0, 0.3, shape)
    elasticities = rng.uniform(1, 3, 10)[brands] + rng.normal(0, 0.2, series_count)
    uplifts = np.array([0, 0.3, 0.6])[promotions] * rng.uniform(0.5, 1.5, (10, 1))[brands]
    log_rates += input_strength * (uplifts - elasticities[:, None] * log_prices)
    is_late = rng.random(series_count) < late_fraction
    first_weeks = is_late * rng.integers(0, week_count - HORIZON - 1, series_count)
    ids, weeks = np.nonzero(np.arange(week_count) >= first_weeks[:, None])
    return pd.DataFrame(
        {
            "unique_id": ids,
            "ds": pd.date_range("2023-01-02", periods=week_count, freq="7D")[weeks],
            "y": rng.poisson(mean_sales * np.exp(log_rates))[ids, weeks].astype(float),
            "price": (rng.uniform(1, 9, (series_count, 1)) * np.exp(log_prices))[ids, weeks],
            "promotion": pd.Categorical.from_codes(
                promotions[ids, weeks], ["none", "flyer", "display"]
            ),
            "store": stores[ids],
            "brand": brands[ids],
        }
    )


def split_panel(panel: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_future = panel["ds"] > panel["ds"].max() - pd.Timedelta(weeks=HORIZON)
    return panel[~is_future], panel[is_future]


def forecast_with_ctrs(history: pd.DataFrame, future: pd.DataFrame) -> np.ndarray:
    """Return a column per quantile, with the rows of `future`."""
    result = ctrs.forecast(history, HORIZON, future=future, quantiles=QUANTILES, n_jobs=1, **ROLES)
    return result.iloc[:, -len(QUANTILES) :].to_numpy()


def forecast_with_lightgbm(history: pd.DataFrame, future: pd.DataFrame) -> np.ndarray:
    """Fit one model per quantile to all series, on features that are `HORIZON` weeks old.

    Sales and prices are relative to their recent means. The other settings are the defaults.
    """
    import lightgbm

    table = pd.concat([history, future.assign(y=np.nan)], ignore_index=True)
    ids = table["unique_id"]
    lagged = table["y"].groupby(ids).shift(HORIZON)

    def compute_recent_mean(values: pd.Series, window: int) -> pd.Series:
        return values.groupby(ids).rolling(window, min_periods=1).mean().droplevel(0).sort_index()

    scale = compute_recent_mean(lagged, 13) + 1
    features = table[["promotion"]].assign(
        store=table["store"].astype("category"),
        brand=table["brand"].astype("category"),
        price=table["price"] / compute_recent_mean(table["price"], 26),
        scale=scale,
        **{f"mean {window}": compute_recent_mean(lagged, window) / scale for window in (1, 4, 52)},
    )
    is_training = table["y"].notna() & scale.notna()
    dataset = lightgbm.Dataset(features[is_training], (table["y"] / scale)[is_training])
    options = {"objective": "quantile", "num_threads": 1, "verbose": -1}
    models = (lightgbm.train(options | {"alpha": quantile}, dataset) for quantile in QUANTILES)
    future_rows = slice(len(history), None)
    predicted = np.column_stack([model.predict(features[future_rows]) for model in models])
    return predicted * scale.to_numpy()[future_rows, None]


@cache
def create_problem(series_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    return split_panel(generate_panel(0, series_count, **FAMILIES["Prices and promotions"]))


def generate_speed_cases() -> Iterator[Case]:
    """`--only LightGBM` times the comparison. `--only scaling` takes many minutes."""
    if find_spec("lightgbm"):
        problem = create_problem(1000)
        calls = partial(forecast_with_ctrs, *problem), partial(forecast_with_lightgbm, *problem)
        feature = "retail panel, against LightGBM"
        yield Case(feature, "frame", "1,000 series", calls[0], "LightGBM", calls[1], 1000)

    def forecast_hierarchy(series_count: int) -> object:
        history, future = create_problem(series_count)
        options = {"hierarchy": [[], ["store"], ["brand"]], "n_jobs": 1, **ROLES}
        return ctrs.forecast(history, HORIZON, future=future, **options)

    for count in (1000, 10_000, 100_000):
        call = partial(forecast_hierarchy, count)
        yield Case(
            "retail hierarchy, scaling", "frame", f"{count:,} series", call, item_count=count
        )


def compute_pinball_loss(actual: np.ndarray, predicted: np.ndarray) -> float:
    errors = actual[:, None] - predicted
    return float(np.mean(errors * (np.array(QUANTILES) - (errors < 0))))


def score_hierarchy(seed: int, family: str) -> Iterator[dict[str, object]]:
    """Score each level of a hierarchy, and the sums of independent forecasts of its series."""
    history, future = split_panel(generate_panel(seed, 40, **FAMILIES[family]))
    options = {"quantiles": QUANTILES, "n_jobs": 1}
    if "input_strength" in FAMILIES[family]:
        options |= {"future": future, **ROLES}
    columns = ["lower", "upper", *(f"q{quantile}" for quantile in QUANTILES)]
    result = ctrs.forecast(history, HORIZON, hierarchy=[[], ["store"]], **options)
    levels = result["total"].str[:5].fillna("series")
    separate = ctrs.forecast(history, HORIZON, **options).set_index(future.index)
    deviations = separate[columns].sub(separate["mean"], axis=0)
    terms = (deviations * deviations.abs()).assign(mean=separate["mean"], y=future["y"])
    for level, keys in {"all": [], "store": ["store"], "series": ["unique_id"]}.items():
        sums = terms.groupby([future[key] for key in [*keys, "ds"]]).sum()
        actual, squares = sums["y"].to_numpy(), sums[columns].to_numpy()
        # Variances add, as if the errors were independent.
        bottom_up = sums[["mean"]].to_numpy() + np.sign(squares) * np.sqrt(np.abs(squares))
        row: dict[str, object] = {"level": level}
        reconciled = result.loc[levels == level, columns].to_numpy()
        for name, predicted in {"reconciled": reconciled, "bottom-up": bottom_up.round(9)}.items():
            is_covered = (predicted[:, 0] <= actual) & (actual <= predicted[:, 1])
            row[f"{name} coverage"] = is_covered.mean()
            row[f"{name} loss"] = compute_pinball_loss(actual, predicted[:, 2:]) / actual.mean()
        yield row


def generate_hierarchy_rows(seeds: range) -> Iterator[dict[str, object]]:
    for family in FAMILIES:
        scores = pd.DataFrame(row for seed in seeds for row in score_hierarchy(seed, family))
        for level, means in scores.groupby("level", sort=False).mean().iterrows():
            yield {
                "Panel": family,
                "Level": level,
                "Coverage of 90%": means["reconciled coverage"],
                "Bottom-up coverage": means["bottom-up coverage"],
                "Loss over bottom-up": means["reconciled loss"] / means["bottom-up loss"],
            }


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    yield from generate_hierarchy_rows(range(30))
    if not find_spec("lightgbm"):
        return
    for series_count, late_fraction in [(100, 0), (1000, 0), (1000, 0.6)]:
        options = FAMILIES["Prices and promotions"] | {"late_fraction": late_fraction}
        history, future = split_panel(generate_panel(1, series_count, **options))
        # LightGBM's features require `HORIZON` weeks of history.
        is_scored = future["unique_id"].map(history["unique_id"].value_counts()) >= HORIZON
        losses = [
            compute_pinball_loss(
                future["y"][is_scored].to_numpy(), call(history, future)[is_scored]
            )
            for call in (forecast_with_ctrs, forecast_with_lightgbm)
        ]
        yield {
            "Series": series_count,
            "Late starts": f"{late_fraction:.0%}",
            "Quantile loss over LightGBM's": losses[0] / losses[1],
        }
