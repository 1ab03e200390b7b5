"""The stepping loop, the actors that drive it and the samplers built on it."""
