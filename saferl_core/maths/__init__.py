"""Losses, returns and risk measures, as pure functions."""
