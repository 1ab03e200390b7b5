"""The one owner of a real machine: its lock, books, clock, sensors and task."""
