"""safety-gymnasium's tasks, on safety-gymnasium itself."""
