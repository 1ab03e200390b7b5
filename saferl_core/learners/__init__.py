"""What learns the task."""
