"""Taking a trained agent or shield out of the pipeline."""
