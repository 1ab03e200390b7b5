"""params.yaml as typed, validated and resolved settings."""
