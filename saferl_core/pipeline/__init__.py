"""What surrounds a stage: its key, lock, checkpoints, progress and record."""
