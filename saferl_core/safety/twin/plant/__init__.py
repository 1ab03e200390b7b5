"""The twin of a plant: any machine whose edges are limits."""
