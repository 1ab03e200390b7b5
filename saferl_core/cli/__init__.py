"""The saferl command. Heavy imports happen inside a command."""
