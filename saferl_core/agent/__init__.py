"""What is saved and deployed: a task policy, a safety model and a shield."""
