"""What the user declares, data files included, and its checks."""
