"""Networks that return their outputs and input derivatives, and programs run on them."""
