"""A PyTorch version of src/horizon/network.rs, with its loss function and training loop."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import norm
from torch import Tensor, nn

from training.horizon import layout
from training.horizon.layout import (
    BACKTESTED_COUNT,
    CANDIDATE_COUNT,
    DISPERSION_OFFSET,
    FEATURE_COUNT,
    GAP_COUNT,
    UNBIASED_COUNT,
)

BATCH_SIZE = 768
LEVELS = torch.tensor(layout.LEVELS)
# Tail quantiles have a small pinball loss, so they get larger weights.
LEVEL_WEIGHTS = torch.tensor(norm.pdf(norm.ppf(layout.LEVELS)) ** -0.6, dtype=torch.float32)
# Trapezoid-rule weights that integrate the quantiles to their mean.
_EDGES = np.r_[-layout.LEVELS[0], layout.LEVELS, 1 + layout.LEVELS[0]]
MEAN_WEIGHTS = torch.tensor((_EDGES[2:] - _EDGES[:-2]) / 2, dtype=torch.float32)


class Network(nn.Module):
    def __init__(self, inputs: Tensor) -> None:
        """Initialize the network. `inputs` is a sample that sets the input standardization."""
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(layout.WIDTHS))
        self.register_buffer("input_mean", inputs.mean(0))
        self.register_buffer("input_scale", 1 / (inputs.std(0) + 0.1))
        # Initialize the output to the consensus forecast, with normal errors.
        with torch.no_grad():
            self.layers[-1].weight *= 0.1
            median_outputs, side_outputs, mean_outputs = (
                self.layers[-1].bias.zero_().split(layout.OUTPUTS)
            )
            median_outputs[BACKTESTED_COUNT:CANDIDATE_COUNT] = -2
            median_outputs[CANDIDATE_COUNT : CANDIDATE_COUNT + 2] = -2
            mean_outputs[[0, -2, -1]] = 3
            gaps = torch.tensor(np.diff(norm.ppf(layout.LEVELS[GAP_COUNT:]))).log()
            for side in side_outputs.chunk(2):
                side[-2 * GAP_COUNT :] = torch.cat([gaps, gaps - 1])

    def forward(
        self, inputs: Tensor, candidates: Tensor, lower_bound: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the quantiles, before clamping to `lower_bound`, and the mean."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self.training):
            hidden_1 = self.layers[0]((inputs - self.input_mean) * self.input_scale).relu()
            hidden_2 = hidden_1 + self.layers[1](hidden_1).relu()
            outputs = self.layers[3](self.layers[2](hidden_2).relu())
        median_outputs, side_outputs, mean_outputs = outputs.float().split(layout.OUTPUTS, 1)

        distances = inputs[:, :CANDIDATE_COUNT]
        scores = inputs[:, CANDIDATE_COUNT:DISPERSION_OFFSET].unflatten(1, (-1, BACKTESTED_COUNT))
        logits, gates, distance_gain, shift = median_outputs.split(layout.MEDIAN_OUTPUTS, 1)
        score_logits = nn.functional.pad(
            (gates[:, :, None] * scores).sum(1), (0, CANDIDATE_COUNT - BACKTESTED_COUNT)
        )
        centre = _compute_softmax_mean(
            logits + score_logits + distance_gain * distances.abs(), candidates
        )

        sides = side_outputs.unflatten(1, (2, -1)).split(layout.SIDE_OUTPUTS, 2)
        logits, signed_gain, absolute_gain, scale_logits, log_scale_gains, log_offset_gains = sides
        logits = (
            logits + signed_gain * distances[:, None] + absolute_gain * distances.abs()[:, None]
        )
        sign = torch.tensor([[-1.0], [1.0]])
        side_offset = (
            (_compute_softmax_mean(logits, candidates[:, None]) - centre[:, None]) * sign
        ).relu()
        log_scales = inputs[
            :, None, DISPERSION_OFFSET : DISPERSION_OFFSET + layout.DISPERSION_COUNT
        ]
        scale = torch.exp2(
            _compute_softmax_mean(scale_logits, log_scales) / layout.LOG_FEATURE_SCALE
        )
        gaps = (
            scale * log_scale_gains.clamp(max=8).exp()
            + side_offset * log_offset_gains.clamp(max=8).exp()
        )
        below, above = gaps.cumsum(2).unbind(1)
        median = centre + shift * (scale[:, 0] * scale[:, 1]).sqrt()
        quantiles = median + torch.cat([-below.flip(1), torch.zeros_like(median), above], 1)

        clamped = quantiles.detach().maximum(lower_bound)
        clamped_median = clamped[:, GAP_COUNT, None]
        estimates = torch.cat(
            [candidates[:, :UNBIASED_COUNT], clamped_median, clamped @ MEAN_WEIGHTS[:, None]], 1
        )
        is_masked = (clamped_median - lower_bound <= 0.2) & (
            torch.arange(UNBIASED_COUNT + 2) >= UNBIASED_COUNT
        )
        return quantiles, _compute_softmax_mean(mean_outputs - 100 * is_masked, estimates)

    def to_bytes(self) -> bytes:
        """Serialize for src/horizon/network.rs, with the standardization folded into layer 0."""
        chunks = []
        for index, layer in enumerate(self.layers):
            weights, biases = layer.weight.detach(), layer.bias.detach()
            if index == 0:
                weights = weights * self.input_scale
                biases = biases - weights @ self.input_mean
            for row, bias in zip(weights.numpy(), biases.numpy(), strict=True):
                factor = np.abs(row).max() / 32767 + 1e-20
                chunks += [np.array([bias, factor], "<f4"), np.round(row / factor).astype("<i2")]
        return b"".join(chunk.tobytes() for chunk in chunks)


def _compute_softmax_mean(logits: Tensor, values: Tensor) -> Tensor:
    return (logits.softmax(-1) * values).sum(-1, keepdim=True)


def compute_loss(network: Network, batch: Tensor) -> Tensor:
    """Return each example's pinball loss, plus a small term for the error of the mean."""
    inputs, candidates, value, lower_bound, naive_mae, _ = batch.split(
        [FEATURE_COUNT, CANDIDATE_COUNT, 1, 1, 1, 1], 1
    )
    quantiles, mean = network(inputs, candidates, lower_bound)
    clamped = quantiles.maximum(lower_bound)
    # Loss weights must not depend on the target, or the prediction intervals become too narrow.
    detached = clamped.detach()
    loss_scale = (
        0.15 * (detached[:, -4, None] - detached[:, 3, None]) + 0.25 * naive_mae.clamp(max=30) + 0.2
    )
    # The second term gives a gradient to quantiles below `lower_bound`.
    pinball = 0.9 * _compute_pinball_loss(value - clamped) + 0.1 * _compute_pinball_loss(
        value - quantiles
    )
    tail_scale = 0.15 * (detached[:, -1, None] - detached[:, 0, None]) + 0.5 * loss_scale
    huber = nn.functional.huber_loss(
        mean / tail_scale, value / tail_scale, reduction="none", delta=10
    )
    # For rare events, squared error is insensitive to the rate, so use the Poisson deviance.
    rate, count = (
        (mean - lower_bound).clamp(0, 1e4) + 1e-3,
        ((value - lower_bound) / tail_scale).clamp(0, 40),
    )
    deviance = rate / tail_scale - count * (rate / tail_scale).log()
    is_sparse = detached[:, GAP_COUNT, None] - lower_bound <= 0.2
    return (pinball / loss_scale + 0.1 * torch.where(is_sparse, deviance, huber))[:, 0]


def _compute_pinball_loss(errors: Tensor) -> Tensor:
    return (errors * LEVELS + (-errors).relu()) @ (LEVEL_WEIGHTS / LEVEL_WEIGHTS.sum())[:, None]


def train_network(examples: NDArray[np.float16], steps: int, seed: int = 0) -> Network:
    """Train weights with Muon and biases with Adam. The learning rate decays linearly to 0."""
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    table = torch.from_numpy(examples)
    network = Network(table[:: len(table) // 20_000 + 1, :FEATURE_COUNT].float())
    matrices = [layer.weight for layer in network.layers]
    optimisers = [
        torch.optim.Muon(matrices, 2e-3, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([layer.bias for layer in network.layers], 3e-3),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(step / 50, 1 - step / steps))
        for optimiser in optimisers
    ]
    for _ in range(steps):
        network.zero_grad()
        # Use micro-batches that fit in the CPU cache.
        for rows in torch.randint(len(table), (4, BATCH_SIZE)):
            compute_loss(network, table[rows].float()).mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for component in (*optimisers, *schedules):
            component.step()
    return network.eval()
