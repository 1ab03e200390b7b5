"""A shield that learns from the crashes in offline data."""
