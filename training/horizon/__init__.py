"""The quantile network for multi-step forecasts: synthetic series, examples and training."""
