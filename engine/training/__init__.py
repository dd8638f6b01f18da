"""Collocation, weights, optimizers, and the one training loop with its observers."""
