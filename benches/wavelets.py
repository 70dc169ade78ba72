"""Compares the wavelet models with SciPy's GCV spline, wavelet shrinkage, GPs and MFK."""

import pickle
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pywt
from scipy.interpolate import griddata, make_smoothing_spline
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from smt.applications import MFK

import ctrs
from benches import wavelet_solvers as solvers
from benches.harness import Case
from ctrs._core.storage import from_bytes, to_bytes
from ctrs._core.validation import Array
from ctrs.experiments import signals, thirds
from ctrs.wavelets import denoise

type Function = Callable[[Array], Array]
type Levels = list[tuple[Array, Array]]
type Row = dict[str, object]

DESIGN_COUNT = 3
NOISE_STD = 1 / 7
GRID = ((np.arange(4096) + 0.5) / 4096)[:, None]
SPLINE, GAUSSIAN_PROCESS, SHRINKAGE = "SciPy GCV spline", "scikit-learn GP", "PyWavelets shrinkage"
PAIRS = {
    "thirds": (signals.evaluate_thirds_low_fidelity, signals.evaluate_thirds_high_fidelity),
    "thirds, rippled": (signals.evaluate_thirds_with_ripple, signals.evaluate_thirds_high_fidelity),
    "shock": (signals.evaluate_shock_low_fidelity, signals.evaluate_shock_high_fidelity),
    "uncorrelated low fidelity": (
        signals.evaluate_unrelated,
        signals.evaluate_thirds_high_fidelity,
    ),
}

warnings.filterwarnings("ignore", category=ConvergenceWarning)
warnings.filterwarnings("ignore", module="smt")


def sample_function(
    function: Function, n: int, noise: float, seed: int, d: int = 1
) -> tuple[Array, Array]:
    rng = np.random.default_rng([seed, n])
    X = rng.random((n, d))
    return X, function(X).ravel() + rng.normal(0, noise, n)


def generate_levels(name: str, sizes: tuple[int, int], noise: float, seed: int) -> Levels:
    rng = np.random.default_rng([seed, *sizes])
    designs = [signals.sample_stratified(n, rng) for n in sizes]
    return [
        (x[:, None], function(x) + rng.normal(0, noise, len(x)))
        for function, x in zip(PAIRS[name], designs, strict=True)
    ]


def fit_wavelet_regressor(X: Array, y: Array) -> Any:
    return ctrs.WaveletRegressor().fit(X, y)


def fit_multi_fidelity(levels: Levels) -> Any:
    return ctrs.MultiFidelityWavelet().fit(levels)


def fit_spline(X: Array, y: Array) -> Function:
    """Rescale x, since SciPy's smoothing parameter search often fails on the unit interval."""
    order = np.argsort(X[:, 0])
    fitted = make_smoothing_spline(len(y) * X[order, 0], y[order])
    return lambda queries: fitted(len(y) * queries[:, 0])


def fit_gaussian_process(X: Array, y: Array) -> GaussianProcessRegressor:
    kernel = ConstantKernel() * Matern(0.1, nu=1.5) + WhiteKernel(0.05)
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)


def apply_shrinkage(y: Array, wavelet: str = "sym4", strength: float = 0.8) -> Array:
    """Translation-invariant hard thresholding, at `strength` times the universal threshold."""
    padded = np.pad(y, (128, 128 + -len(y) % 64), "reflect")
    approximation, *details = pywt.swt(padded, wavelet, 6, trim_approx=True)
    cutoff = strength * np.median(np.abs(details[-1])) / 0.6745 * np.sqrt(2 * np.log(len(y)))
    thresholded = [pywt.threshold(detail, cutoff, "hard") for detail in details]
    return pywt.iswt([approximation, *thresholded], wavelet)[128 : 128 + len(y)]


def apply_best_shrinkage(X: Array, y: Array, queries: Array, y_true: Array) -> Array:
    """Shrink the sorted samples, with the wavelet and threshold that minimize the test error."""
    order = np.argsort(X[:, 0])
    settings = product(("haar", "db2", "sym4", "sym8"), (0.6, 0.8, 1.0))
    fits = (np.interp(queries[:, 0], X[order, 0], apply_shrinkage(y[order], *s)) for s in settings)
    return min(fits, key=lambda fit: compute_relative_rmse(fit, y_true))


def interpolate_samples(X: Array, y: Array, queries: Array) -> Array:
    """Interpolate linearly, and use the nearest sample outside the convex hull."""
    linear, nearest = (griddata(X, y, queries, method).ravel() for method in ("linear", "nearest"))
    return np.where(np.isnan(linear), nearest, linear)


def generate_noisy_ecg(n: int, noise: float) -> tuple[Array, Array]:
    y_true = np.resize(pywt.data.ecg(), n).astype(float)
    return y_true + np.random.default_rng(n).normal(0, noise * y_true.std(), n), y_true


def fit_mfk(levels: Levels, noisy: bool) -> MFK:
    """Widen MFK's length-scale bounds, since the defaults cannot fit a high-frequency burst."""
    model = MFK(theta0=[10.0], theta_bounds=[1e-3, 1e4], eval_noise=noisy, print_global=False)
    model.set_training_values(*levels[0], name=0)
    model.set_training_values(*levels[1])
    model.train()
    return model


def generate_speed_cases() -> Iterator[Case]:
    yield from _generate_fit_cases()
    for n in (100, 1024, 10_000):
        yield from _generate_method_cases(n)
    for n in (1000, 100_000):
        y = generate_noisy_ecg(n, 0.2)[0]
        ctrs_call, peer_call = partial(denoise, y), partial(apply_shrinkage, y)
        yield Case("denoise", "array", f"{n:,} samples", ctrs_call, SHRINKAGE, peer_call, n)


def _generate_fit_cases() -> Iterator[Case]:
    def create_case(
        label: str, size: str, data: Any, peer: str = "", peer_call: Any = None
    ) -> Case:
        ctrs_call = partial(fit_wavelet_regressor if len(data) == 2 else fit_multi_fidelity, *data)
        return Case(label, "array", size, ctrs_call, peer, peer_call and partial(peer_call, *data))

    for function in (signals.evaluate_doppler, signals.evaluate_bumps):
        label = f"WaveletRegressor.fit, {function.__name__.removeprefix('evaluate_')}"
        for n, peer, peer_call in (
            (100, GAUSSIAN_PROCESS, fit_gaussian_process),
            (1024, GAUSSIAN_PROCESS, fit_gaussian_process),
            (1024, SPLINE, fit_spline),
            (10_000, SPLINE, fit_spline),
            (100_000, "", None),
        ):
            yield create_case(
                label, f"{n:,} points", sample_function(function, n, NOISE_STD, 7), peer, peer_call
            )
    for d, n in ((2, 200), (2, 1024), (3, 1024), (2, 10_000)):
        peer = (GAUSSIAN_PROCESS, fit_gaussian_process) if n < 2000 else ()
        data = sample_function(signals.evaluate_disc_high_fidelity, n, 0.05, 7, d)
        yield create_case("WaveletRegressor.fit, disc", f"{n:,} points, {d} inputs", data, *peer)
    for sizes in ((60, 12), (200, 40), (2000, 400)):
        peer = ("SMT MFK", partial(fit_mfk, noisy=True)) if sizes[0] < 2000 else ()
        data = (generate_levels("shock", sizes, 0.05, 7),)
        yield create_case(
            "MultiFidelityWavelet.fit", "{:,} + {:,} points".format(*sizes), data, *peer
        )
    for size in solvers.SIZES.values():
        data = _sample_solver_pair(solvers.TUNED_ON["water flood"], size, 0)
        label = "MultiFidelityWavelet.fit, water flood"
        yield create_case(label, "{1} + {2} points, {0}-D".format(*size), (data,))
    model = fit_multi_fidelity(thirds.generate_design(0))
    yield Case("MultiFidelityWavelet.regions_", "array", "400 + 40 points", lambda: model.regions_)
    yield Case(
        "MultiFidelityWavelet.predict",
        "array",
        "400 + 40 points",
        partial(model.predict, GRID),
        item_count=len(GRID),
    )


def _generate_method_cases(n: int) -> Iterator[Case]:
    X, y = sample_function(signals.evaluate_doppler, n, NOISE_STD, 7)
    model, peer = fit_wavelet_regressor(X, y), fit_gaussian_process(X, y) if n < 2000 else None
    saved, pickled = to_bytes(model), pickle.dumps(peer)
    single_point = GRID[2000:2001]
    for label, interface, item_count, ctrs_call, peer_call in (
        ("predict", "array", len(GRID), lambda: model.predict(GRID), lambda: peer.predict(GRID)),
        (
            "predict with std",
            "array",
            len(GRID),
            lambda: model.predict(GRID, return_std=True),
            lambda: peer.predict(GRID, return_std=True),
        ),
        (
            "predict",
            "per sample",
            1,
            lambda: model.predict(single_point),
            lambda: peer.predict(single_point),
        ),
        ("save", "array", 1, lambda: to_bytes(model), lambda: pickle.dumps(peer)),
        ("load", "array", 1, lambda: from_bytes(saved), lambda: pickle.loads(pickled)),
    ):
        peer_fields = (GAUSSIAN_PROCESS, peer_call) if peer else ("", None)
        yield Case(
            f"WaveletRegressor {label}",
            interface,
            f"{n:,} points",
            ctrs_call,
            *peer_fields,
            item_count,
        )


def generate_accuracy_rows() -> Iterator[Row]:
    yield from _score_single_fidelity()
    yield from _score_multi_fidelity()
    yield from _score_shocks()
    yield from _score_denoising()
    yield from _score_smooth_functions()
    yield from _score_diagnostics()


def compute_relative_rmse(predicted: Array, y_true: Array) -> float:
    return float(np.sqrt(np.mean((predicted.ravel() - y_true) ** 2)) / y_true.std())


def _compare_with_peers(
    models: list[Any], queries: Array, y_true: Array, peers: dict[str, list[Array]]
) -> Row:
    """Return the median RMSE over the designs, relative to the output's std."""
    predictions = [model.predict(queries, return_std=True) for model in models]
    ctrs_error = float(np.median([compute_relative_rmse(mean, y_true) for mean, _ in predictions]))
    peer_errors = {
        peer: float(np.median([compute_relative_rmse(mean, y_true) for mean in means]))
        for peer, means in peers.items()
    }
    coverage = float(np.mean([np.abs(mean - y_true) <= 1.96 * std for mean, std in predictions]))
    return {
        "ctrs": ctrs_error,
        **peer_errors,
        "Ratio": ctrs_error / min(peer_errors.values()),
        "95% interval coverage": coverage,
    }


def _score_single_fidelity() -> Iterator[Row]:
    for function in (
        signals.evaluate_blocks,
        signals.evaluate_bumps,
        signals.evaluate_heavisine,
        signals.evaluate_doppler,
    ):
        samples = [sample_function(function, 1024, NOISE_STD, seed) for seed in range(DESIGN_COUNT)]
        peers = {
            SPLINE: [fit_spline(*data)(GRID) for data in samples],
            GAUSSIAN_PROCESS: [fit_gaussian_process(*data).predict(GRID) for data in samples],
        }
        models, y_true = [fit_wavelet_regressor(*data) for data in samples], function(GRID[:, 0])
        peers[SHRINKAGE] = [apply_best_shrinkage(*data, GRID, y_true) for data in samples]
        name = function.__name__.removeprefix("evaluate_")
        yield {"Function": name} | _compare_with_peers(models, GRID, y_true, peers)
    for d, noise in ((2, 0.05), (2, 0.2), (2, 0.5), (3, 0.05)):
        queries = np.random.default_rng(0).random((4096, d))
        samples = [
            sample_function(signals.evaluate_disc_high_fidelity, 1024, noise, seed, d)
            for seed in range(DESIGN_COUNT)
        ]
        peers = {
            GAUSSIAN_PROCESS: [fit_gaussian_process(*data).predict(queries) for data in samples]
        }
        models, y_true = (
            [fit_wavelet_regressor(*data) for data in samples],
            signals.evaluate_disc_high_fidelity(queries),
        )
        yield {"Inputs": d, "Noise": noise} | _compare_with_peers(models, queries, y_true, peers)


def _score_multi_fidelity() -> Iterator[Row]:
    for name, (_, high_fidelity) in PAIRS.items():
        for sizes, noise in (((200, 40), 0.0), ((200, 80), 0.05)):
            designs = [generate_levels(name, sizes, noise, seed) for seed in range(DESIGN_COUNT)]
            peers = {"SMT MFK": [fit_mfk(data, noise > 0).predict_values(GRID) for data in designs]}
            models = [fit_multi_fidelity(data) for data in designs]
            row = _compare_with_peers(models, GRID, high_fidelity(GRID[:, 0]), peers)
            yield {"Problem": name, "Noise": noise} | row


def _sample_solver_pair(pair: solvers.SolverPair, size: tuple[int, int, int], seed: int) -> Levels:
    return [
        solvers.sample_solver(f, n, size[0], seed) for f, n in zip(pair[:2], size[1:], strict=True)
    ]


def _score_shocks(pairs: dict[str, solvers.SolverPair] = solvers.HELD_OUT) -> Iterator[Row]:
    for (name, pair), size in product(pairs.items(), solvers.SIZES.values()):
        if size[0] > pair.input_count:
            continue
        queries, y_true = solvers.sample_solver(pair.high_fidelity, 2000, size[0], 99)
        designs = [
            _sample_solver_pair(pair, size, seed)
            for seed in range(5 if size[0] == 1 else DESIGN_COUNT)
        ]
        peers = {
            "Cokriging": [ctrs.Cokriging().fit(data).predict(queries) for data in designs],
            "Interpolation": [
                interpolate_samples(*high_fidelity, queries) for _, high_fidelity in designs
            ],
            "Low fidelity + interpolation": [
                interpolate_samples(*low_fidelity, queries)
                + interpolate_samples(X, y - interpolate_samples(*low_fidelity, X), queries)
                for low_fidelity, (X, y) in designs
            ],
        }
        row = _compare_with_peers(
            [fit_multi_fidelity(data) for data in designs], queries, y_true, peers
        )
        yield {"Solvers": name, "Inputs": size[0], "High-fidelity samples": size[2]} | row


def _score_denoising() -> Iterator[Row]:
    for noise in (0.1, 0.3):
        y, y_true = generate_noisy_ecg(4096, noise)
        yield {
            "ECG with noise": noise,
            "denoise": compute_relative_rmse(denoise(y), y_true),
            "WaveletRegressor": compute_relative_rmse(
                fit_wavelet_regressor(GRID, y).predict(GRID), y_true
            ),
            SHRINKAGE: compute_relative_rmse(apply_best_shrinkage(GRID, y, GRID, y_true), y_true),
        }


def _score_smooth_functions() -> Iterator[Row]:
    def evaluate_smooth_function(X: Array) -> Array:
        return np.sin(9 * X[:, 0]) * np.exp(X[:, -1]) + X.sum(axis=1) ** 2

    for d, n in ((1, 15), (1, 500), (2, 80), (3, 300)):
        samples = [
            sample_function(evaluate_smooth_function, n, 0, seed, d) for seed in range(DESIGN_COUNT)
        ]
        queries = np.random.default_rng(0).random((4096, d))
        peers = {"Kriging": [ctrs.Kriging().fit(*data).predict(queries) for data in samples]}
        models = [fit_wavelet_regressor(*data) for data in samples]
        yield {"Inputs": d, "Exact points": n} | _compare_with_peers(
            models, queries, evaluate_smooth_function(queries), peers
        )


def _score_diagnostics() -> Iterator[Row]:
    def measure_rate(label: str, trial_count: int, outcome: Callable[[int], float]) -> Row:
        mean = float(np.mean([outcome(seed) for seed in range(trial_count)]))
        return {"Finding": label, "Trials": trial_count, "Share": mean}

    def detects_all_jumps(seed: int) -> bool:
        change_points = fit_wavelet_regressor(
            *sample_function(signals.evaluate_blocks, 1024, NOISE_STD, seed)
        ).change_points_
        return (
            len(change_points) == 11 and np.abs(change_points - signals.BLOCKS_JUMPS).max() < 0.01
        )

    def detects_spurious_jump(seed: int) -> bool:
        smooth_functions = (
            signals.evaluate_doppler,
            signals.evaluate_thirds_high_fidelity,
            lambda x: np.tanh(50 * x - 20),
            np.exp,
        )
        return (
            len(
                fit_wavelet_regressor(
                    *sample_function(smooth_functions[seed % 4], 1024, NOISE_STD, seed)
                ).change_points_
            )
            > 0
        )

    def raises_false_alarm(n: int, seed: int) -> bool:
        return (
            fit_wavelet_regressor(*sample_function(np.positive, n, NOISE_STD, seed)).rejections_ > 0
        )

    def compute_label_accuracy(seed: int) -> float:
        return thirds.compute_region_accuracy(
            fit_multi_fidelity(thirds.generate_design(seed)).regions_
        )

    yield measure_rate("all 11 jumps of Blocks, and no other", 100, detects_all_jumps)
    yield measure_rate("a jump on a smooth function", 100, detects_spurious_jump)
    for n in (128, 1024):
        yield measure_rate(
            f"a false alarm on a line of {n:,} points; nominal 0.05",
            400,
            partial(raises_false_alarm, n),
        )
    yield measure_rate("of the thirds labelled right", 10, compute_label_accuracy)
