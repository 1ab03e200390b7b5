"""Implicit Q-learning, from stored data alone."""
