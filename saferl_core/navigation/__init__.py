"""Robots on a floor: their arenas, their lidar, and the scenery that it shows."""
