"""The Point robot's tasks, compiled."""
