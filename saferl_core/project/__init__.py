"""Creating and checking a project."""
