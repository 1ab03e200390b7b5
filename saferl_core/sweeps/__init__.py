"""Many runs of the pipeline, and their comparison."""
