"""Random components from which synthetic series are built."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

type Array = NDArray[np.float64]


class ComponentSampler:
    """Draws components of length `n`. Unless stated otherwise, their magnitude is about 1."""

    def __init__(self, rng: np.random.Generator, n: int) -> None:
        self.rng, self.n, self.t = rng, n, np.arange(n)

    def draw_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def draw_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def draw_log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self.rng.random()

    def draw_choice(self, *options: float) -> float:
        return options[self.rng.integers(len(options))]

    def draw_normal(self) -> Array:
        return self.rng.standard_normal(self.n)

    def draw_innovations(self) -> Array:
        """Draw uncorrelated noise: normal, heavy-tailed, skewed or heteroscedastic."""
        innovations, kind = self.draw_normal(), self.rng.random()
        if kind < 0.35:
            innovations *= np.exp(self.draw_uniform(0.15, 0.7) * self.draw_normal()) * 0.85
        elif kind < 0.45:
            skew = self.draw_uniform(0.2, 0.8)
            innovations = (
                (np.exp(skew * innovations) - np.exp(skew**2 / 2))
                / skew
                * self.draw_choice(1, 1, -1)
            )
        if self.draw_bernoulli(0.3):
            innovations *= np.exp(
                self.draw_uniform(0.15, 0.6) * self.draw_ar1(self.draw_log_uniform(5, 500))
            )
        return innovations

    def draw_ar1(self, time_constant: float, innovations: Array | None = None) -> Array:
        """Draw a stationary AR(1) process with `time_constant` in steps."""
        decay = np.exp(-1 / time_constant)
        innovations = self.draw_normal() if innovations is None else innovations
        initial_state = [decay * self.rng.standard_normal()]
        return lfilter([np.sqrt(1 - decay**2)], [1, -decay], innovations, zi=initial_state)[0]

    def draw_smooth_ar(self, time_constant: float) -> Array:
        """Draw a low-pass filtered AR(1) process, whose slope is persistent."""
        decay = np.exp(-1 / time_constant)
        ar1 = self.draw_ar1(time_constant)
        return 1.4 * lfilter([1 - decay], [1, -decay], ar1, zi=[0.7 * decay * ar1[0]])[0]

    def draw_long_memory(self, min_time_constant: float, max_time_constant: float) -> Array:
        """Draw a sum of AR(1) processes over a range of time constants, like real residuals."""
        time_constants = np.geomspace(min_time_constant, max_time_constant, 4) * np.exp(
            0.4 * self.rng.standard_normal(4)
        )
        amplitudes = self.rng.gamma(1.0, size=4) * (
            time_constants / min_time_constant
        ) ** self.draw_uniform(-0.25, 0.2)
        amplitudes /= np.linalg.norm(amplitudes)
        total = amplitudes[0] * self.draw_ar1(time_constants[0], self.draw_innovations())
        for time_constant, amplitude in zip(time_constants[1:], amplitudes[1:], strict=True):
            total += amplitude * (
                self.draw_smooth_ar(time_constant)
                if self.draw_bernoulli(0.25)
                else self.draw_ar1(time_constant)
            )
        return total

    def draw_events(self, count: float) -> Array:
        """Draw an indicator that is 1 at about `count` random steps."""
        flags = np.zeros(self.n)
        flags[self.rng.integers(0, self.n, self.rng.poisson(count))] = 1
        return flags

    def draw_regimes(self, count: float, levels: Array | None = None) -> Array:
        """Draw a step function with about `count` changes, from `levels` or a normal draw."""
        index = np.cumsum(self.draw_events(count)).astype(int)
        if levels is None:
            return self.rng.standard_normal(index[-1] + 1)[index]
        return self.rng.choice(levels, index[-1] + 1)[index]

    def draw_bursts(self, count: float, time_constant: float) -> Array:
        """Draw positive log-normal jumps that decay exponentially."""
        jumps = self.draw_events(count) * np.exp(self.draw_uniform(0.1, 0.9) * self.draw_normal())
        fast = lfilter([1], [1, -np.exp(-1 / time_constant)], jumps)
        slow = lfilter([1], [1, -np.exp(-0.2 / time_constant)], jumps)
        return fast + self.draw_choice(0, 0, 0.1, 0.3) * slow

    def draw_episodes(self, count: float, length: float) -> Array:
        """Draw an indicator that is 1 in about `count` episodes of about `length` steps."""
        flags = np.zeros(self.n)
        for start in self.rng.integers(0, self.n, self.rng.poisson(count)):
            flags[start : start + 1 + int(length * self.rng.lognormal(-0.3, 0.8))] = 1
        return flags

    def draw_cycle(self, period: float) -> Array:
        """Draw one cycle of a random shape, with mean 0 and standard deviation 1."""
        size, kind = int(np.ceil(period)), self.rng.random()
        phase = np.arange(size) / size
        if kind < 0.5 or size < 4:
            spectrum = self.rng.standard_normal((size // 2 + 1, 2)) @ [1, 1j]
            spectrum /= np.maximum(np.arange(len(spectrum)), 1) ** self.draw_uniform(0.2, 2.5)
            shape = np.fft.irfft(spectrum, size)
        elif kind < 0.85:
            shape = np.zeros(size)
            for _ in range(self.rng.integers(1, 4)):
                offset = (phase - self.rng.random() + 0.5) % 1 - 0.5
                width = max(self.draw_log_uniform(0.015, 0.22), 0.4 / size)
                height = self.draw_uniform(0.3, 1) * self.draw_choice(1, 1, 1, -1)
                shape += height * np.exp(
                    -0.5 * np.abs(offset / width) ** self.draw_choice(1, 2, 2, 4)
                )
        else:
            offset = (phase - self.rng.random()) % 1
            shape = (
                (offset < self.draw_uniform(0.15, 0.7)) * 1.0
                if self.draw_bernoulli(0.7)
                else offset
            )
        shape = shape + shape.std() * self.draw_log_uniform(0.003, 0.2) * self.rng.standard_normal(
            size
        )
        return (shape - shape.mean()) / (shape.std() + 1e-12)

    def tile_cycle(self, cycle: Array, period: float, delay: Array | float = 0.0) -> Array:
        if np.isscalar(delay) and period == len(cycle):
            return cycle[(self.t + int(delay)) % len(cycle)]
        position = (self.t + delay) / period % 1 * len(cycle)
        return np.interp(position, np.arange(len(cycle) + 1), np.append(cycle, cycle[0]))

    def draw_season(self, period: float, max_drift: float = 0.3) -> Array:
        """Draw a seasonal pattern whose amplitude and shape drift by up to `max_drift`."""
        season = self.tile_cycle(self.draw_cycle(period), period)
        if self.draw_bernoulli(0.7):
            season *= np.exp(
                max_drift * self.rng.random() * self.draw_ar1(period * self.draw_log_uniform(1, 30))
            )
        if self.draw_bernoulli(0.6):
            amplitude, time_constant = (
                max_drift * self.draw_uniform(0.2, 1.5),
                period * self.draw_log_uniform(1.5, 30),
            )
            for _ in range(2):
                season += (
                    amplitude
                    * self.draw_ar1(time_constant)
                    * self.tile_cycle(self.draw_cycle(period), period)
                )
        return season

    def draw_seasonal_noise(self, period: int, time_constant: float) -> Array:
        """Draw seasonal AR(1) noise at lag `period`, with `time_constant` in cycles."""
        decay, cycle_count = np.exp(-1 / time_constant), self.n // period + 1
        innovations = self.rng.standard_normal((cycle_count, period))
        innovations[1:] *= np.sqrt(1 - decay**2)
        return lfilter([1], [1, -decay], innovations, axis=0).ravel()[: self.n]

    def draw_counts(self, rate: Array) -> Array:
        """Draw Poisson or negative binomial counts with mean `rate`."""
        if self.draw_bernoulli(0.6):
            shape = self.draw_log_uniform(0.5, 30) * max(1, np.median(rate)) ** 0.7
            rate = rate * self.rng.gamma(shape, 1 / shape, self.n)
        return self.rng.poisson(np.clip(rate, 0, 1e9)).astype(float)
