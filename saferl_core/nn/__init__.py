"""Networks, and the steps that fit them."""
