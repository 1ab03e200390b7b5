"""Where a shield comes from."""
