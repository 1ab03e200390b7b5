"""Statistics, plots, video and the report."""
