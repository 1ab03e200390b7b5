"""The one owner of a real machine: its lock, step log, clock, sensors and task."""
