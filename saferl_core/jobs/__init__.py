"""The five stages, their loops, and what surrounds each."""
