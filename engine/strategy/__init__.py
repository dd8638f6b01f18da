"""What a person would tune: starts, scales, sizes, pieces and continuation."""
