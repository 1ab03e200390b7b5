"""A machine that is known only from its logs."""
