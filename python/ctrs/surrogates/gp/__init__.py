"""Gaussian-process surrogates. One engine serves both models; docs/methods/cokriging.md derives it.

Modules in dependency order:

- prior: `correlation_functions`, `kernels`, `tuning`, `structures`, `noise`, `transforms`
- conditioning: `solvers`, `members`, `sites`, `blocks`, `posterior`, `gradients`
- hyperparameter search: `likelihood`, `initialization`, `search`, `model_selection`,
  `fallback_kernel`, `training`, `preselection`, `outliers`
- one output: `emulator`, `fitting`
- all outputs: `inputs`, `data`, `basis`, `outputs`
- public models: `serialization`, `surrogate`, `models`
"""

from ctrs.surrogates.gp.models import Cokriging, Kriging, Link
from ctrs.surrogates.gp.surrogate import LeaveOneOut, WeightedStructure

__all__ = ["Cokriging", "Kriging", "LeaveOneOut", "Link", "WeightedStructure"]
