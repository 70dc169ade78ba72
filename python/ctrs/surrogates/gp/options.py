"""Validated model parameters."""

from typing import Any, Literal, NamedTuple, Self

from ctrs.surrogates.gp.structures import KERNELS, LINKS, KernelName, LinkName
from ctrs.surrogates.outliers import OutlierOption
from ctrs.surrogates.transforms import TransformOption

type LinkOption = Literal["auto"] | LinkName
type KernelOption = Literal["auto"] | KernelName
type CalibrationOption = Literal["auto", "none"]
type BasisOption = Literal["auto", "none", "principal"]

_CHOICES = {
    "link": LINKS,
    "kernel": tuple(KERNELS),
    "output_transform": ("none", "log"),
    "outliers": ("keep",),
    "basis": ("none", "principal"),
    "calibration": ("none",),
}


class Options(NamedTuple):
    link: LinkOption = "auto"
    kernel: KernelOption = "auto"
    output_transform: TransformOption = "auto"
    outliers: OutlierOption = "auto"
    basis: BasisOption = "auto"
    calibration: CalibrationOption = "auto"

    @classmethod
    def from_params(cls, **params: Any) -> Self:
        for name, value in params.items():
            if not isinstance(value, str) or value not in ("auto", *_CHOICES[name]):
                choices = ", ".join(_CHOICES[name])
                raise ValueError(f"{name} must be one of auto, {choices}; got {value!r}")
        return cls(**params)

    @property
    def is_calibrated(self) -> bool:
        return self.calibration == "auto"

    @property
    def links(self) -> tuple[LinkName, ...]:
        return LINKS if self.link == "auto" else (self.link,)
