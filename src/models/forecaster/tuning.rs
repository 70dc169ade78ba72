//! The forecaster's tuned constants. docs/methods/forecaster.md describes how they were chosen,
//! and training/forecaster.py optimizes them.

crate::models::tuning::define_tuning! {
    // Ensemble parameters.
    /// Predictions may exceed the observed extremes by this fraction of their range.
    range_margin = 0.3;

    /// The scale model's weight in the expected error variance, against the recent variance.
    scale_model_weight = 0.67;
    /// The expected variance's weight in the mixer's loss scale, against the baseline variance.
    expected_variance_weight = 0.63;
    /// The weight with which `Scaler::compute_sparse_variance` is added to those variances.
    sparse_variance_weight = 1.0;
    /// The effective age from which regressions and trees use a decreasing fraction of samples.
    thinning_age = 7000.0;
    /// The maximum mean interval, in samples, between the samples that thinning selects.
    max_stride = 12.0;
    /// In a burst, the recent variance exceeds this multiple of the long-run variance.
    burst_ratio = 10.0;
    /// Squared errors above this many variances increase a sample's selection probability.
    thinning_error = 2.0;
    /// Upper bound on a slope's variance in the trees and the short-memory regression.
    node_slope_variance = 1.9;
    /// The effective window of the short-memory regression, in samples.
    short_regression_memory = 45.0;
    /// Shrinkage of the short-memory regression towards the linear member, per unit of leverage.
    short_regression_shrinkage = 0.1;
    /// After a value this many standard deviations from the centre, the network's weight is halved.
    network_range = 7.0;
    /// The network trains at full rate while the ensemble-to-linear variance ratio is below this.
    network_gain = 0.97;

    // Mixer parameters.
    /// The effective window of the regrets, in samples.
    mixer_memory = 1900.0;
    /// The weight of the squared error added to the noise variance, to bound one sample's influence.
    mixer_error_weight = 0.02;
    /// The weight of the largest squared member deviation from the mixture, added to the noise variance.
    mixer_disagreement_weight = 0.024;
    /// Bound on a member's negative regret, in standard deviations, so that its weight can recover.
    mixer_max_deficit = 5.6;
    /// The regime is volatile when the recent variance exceeds this multiple of the baseline.
    volatile_ratio = 1.5;
    /// The weight of the regime-specific mixer, against the overall mixer.
    regime_weight = 0.4;
    /// Threshold on the linear member's squared deviation from the mixture, in baseline variances.
    linear_deviation_threshold = 25.0;
    /// The update rate of `Mixers::linear_skill`.
    linear_skill_rate = 0.3;
    /// The regularizer added to each sum of squared regrets.
    mixer_prior_squares = 1.3;

    // Parameters of the error variances and sample weights.
    /// The effective window of the recent variance, in samples.
    recent_memory = 7.0;
    /// The effective window of the baseline variance, in samples.
    baseline_memory = 960.0;
    /// The effective window of the long-run variance, in samples.
    long_run_memory = 3000.0;
    /// A regime change is detected when the baseline and long-run variances differ by this factor.
    regime_change_ratio = 2.0;
    /// During a regime change, the effective age decays towards this value.
    regime_change_age = 1000.0;
    /// A squared error is clipped to this many variances.
    max_squared_error = 79.0;
    /// The strength with which high volatility reduces a sample's weight.
    volatility_discount = 0.2;
    /// The same strength during a burst.
    burst_volatility_discount = 0.02;
    /// The strength with which a sample's own squared error reduces its weight.
    outlier_discount = 0.005;

    // Parameters of the linear member.
    /// The effective window of the linear member's regression, in samples.
    linear_memory = 8100.0;
    /// Upper bound on a slope's variance.
    linear_slope_variance = 0.066;
    /// A gain is halved when its square is this many times its variance.
    linear_shrinkage = 8.0;
    /// The weight of each seasonal cycle relative to the next newer one.
    cycle_weight = 0.88;
    /// A spike in just one cycle is clipped at this many standard deviations.
    spike_stds = 12.0;

    // Parameters shared by all growing trees.
    /// The prior variance of the root's coefficients.
    root_variance = 0.81;
    /// Shrinkage of a node's prediction towards its parent's, per unit of leverage.
    node_shrinkage = 0.7;
    /// A node is active if the probability of reaching it is at least this.
    min_reach_probability = 0.06;
    /// A sample's weight towards a split is 1 plus this times its standardized squared error.
    split_error_weight = 0.39;
    /// Upper bound on the standardized squared error in a sample's split weight.
    split_max_error = 22.0;
    /// The minimum probability of stopping at a node, and of descending.
    min_probability = 0.0019;
    /// The fraction by which a node's log odds decay at each visit.
    odds_forgetting = 0.003;
    /// The rate of the running variance of a cell's errors.
    cell_variance_rate = 0.091;
    /// The weight of the cell's variance, against the stream's, in the variance that scales losses.
    loss_cell_weight = 0.51;
    /// The weight of the path's minimum squared error in the variance that scales losses.
    loss_best_weight = 0.095;
    /// The weight of the path's maximum squared error in the variance that scales losses.
    loss_worst_weight = 0.027;

    // Parameters of the scale model.
    /// Upper bound on a slope's variance.
    scale_slope_variance = 2.0;
    /// The noise variance of the target, sqrt(|error| / running scale).
    scale_noise = 0.3;
    /// The fraction of the predicted correction that is applied.
    scale_correction = 0.9;
    /// Lower bound on the square root of the correction factor.
    scale_min_root = 0.25;
    /// Upper bound on the square root of the correction factor.
    scale_max_root = 6.4;

    // Parameters of the network's features.
    /// The standard deviation of the first feature.
    feature_std = 0.64;
    /// The ratio of the standard deviations of consecutively ranked features.
    feature_std_decay = 0.91;
    /// The standard deviation of an input.
    input_std = 0.4;
    /// Features are clipped to this magnitude.
    max_feature = 7.5;
    /// The effective window of the features' running moments, in samples.
    feature_memory = 3900.0;

    // Parameters of the network's weight initialization and Adam optimizer.
    /// The bound on the first feature's weights.
    first_weights = 1.4;
    /// The ratio of the weight bounds of consecutively ranked features.
    first_weights_decay = 0.77;
    /// The bound on the first layer's biases.
    first_biases = 1.5;
    /// The bound on the second layer's weights.
    second_weights = 0.67;
    /// The bound on the second layer's biases.
    second_biases = 0.25;
    /// The bound on the output weights.
    output_weights = 0.12;
    /// The initial step size.
    step_size = 0.02;
    /// The step size multiplier of the first layer.
    first_layer_boost = 3.0;
    /// The update rate of Adam's first moment estimate, 1 − β₁.
    momentum_rate = 0.31;
    /// The update rate of Adam's second moment estimate, 1 − β₂.
    squares_rate = 0.014;
    /// The decoupled weight decay coefficient.
    weight_decay = 0.0064;
    /// The initial rate of the running mean of the weights.
    averaging_rate = 0.1;
    /// The step size and averaging rate decay as 1 / sqrt(1 + age / `step_decay_age`).
    step_decay_age = 390.0;
    /// The threshold of the Huber loss, in standard errors.
    huber_threshold = 7.6;
    /// The bias of replay sampling towards recent rows, from 0 to 1.
    recency = 0.35;
    /// The initial number of samples between training steps.
    initial_interval = 1.2;
    /// The effective age at which the training interval has doubled.
    interval_age = 2700.0;
    /// The multiplier of the training interval while the linear member matches the ensemble.
    linear_interval = 3.0;
    /// A row's priority is its absolute error plus this many standard errors.
    priority_floor = 0.8;

    // `GrowthSettings` of the lag, forecast and input trees.
    tree_depth = 12.0;
    tree_min_samples_split = 11.0;
    tree_memory = 890.0;
    tree_learning_rate = 0.39;
    tree_inflation = 23.0;

    // `GrowthSettings` of the curve tree.
    curve_depth = 8.0;
    curve_min_samples_split = 5.0;
    curve_memory = 700.0;
    curve_learning_rate = 0.59;
    curve_inflation = 50.0;

    // `GrowthSettings` of the scale model's tree.
    scale_depth = 6.0;
    scale_min_samples_split = 40.0;
    scale_memory = 1900.0;
    scale_learning_rate = 0.6;
    scale_inflation = 8.0;
}
