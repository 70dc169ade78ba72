"""Constants that `training/kriging.py` tuned on synthetic problems.

Priors are on a log scale, with inputs scaled to unit range and outputs to unit standard deviation.
"""

# Prior mean of the log inverse length scale for one input; d inputs lower it by log √d.
LOG_INVERSE_LENGTH_MEAN = 0.63
LOG_INVERSE_LENGTH_STD = 1.2
WARP_STD = 1.08  # Prior std of the warp strength of each input.
# Prior mean of the log std of the process that is added to a linear link.
LOG_DISCREPANCY_STD_MEAN = -1.0
LOG_CURVATURE_STD_MEAN = -0.45  # Prior mean of the log std of a link's nonlinear term.
LOG_NOISE_STD_MEAN = -13.77
# Prior std of the log length scales and warps transferred from the source level.
TRANSFER_STD = 0.26

MIN_TEMPERATURE = 2.68  # Minimum temperature of the softmax that weights the structures.
COMPLEXITY_WEIGHT = 0.58  # Weight of the Laplace penalty in a structure's cost.
TRANSFER_LOG_ODDS = 2.64  # Log prior odds in favour of a transferred prior.
QUADRATIC_COST = 2.33  # Log prior odds against the quadratic link.
VARYING_SLOPE_COST = 0.45

LOW_FIDELITY_EFFECTIVE_SAMPLES = 8.12  # Weight of a lower-fidelity level in transform selection.
TRANSFORM_COST = 0.94  # Log prior odds against an output transform.
