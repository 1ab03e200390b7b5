"""The five stages of dvc.yaml. Run one with `python -m stages.NAME`."""
