"""The twin of Safety Gym's wheeled robots."""
