"""The long jobs, assembled from settings."""
