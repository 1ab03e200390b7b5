"""The transitions schema and its storage."""
