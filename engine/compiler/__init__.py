"""Pure passes from a statement to named terms, and from those to torch programs."""
