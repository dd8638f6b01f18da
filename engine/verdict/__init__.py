"""What can be said of a trained network: its error, uniqueness, covariance and fit."""
