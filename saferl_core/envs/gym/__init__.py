"""Any Gymnasium task, and the user's own."""
