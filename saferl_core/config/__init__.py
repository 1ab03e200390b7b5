"""All parts' settings as one params.yaml: methods, reading and resolution."""
