"""Long work that survives a stop: checkpoints, locks and progress."""
