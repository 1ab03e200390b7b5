"""What every layer needs: errors, the task description, safe file writes."""
