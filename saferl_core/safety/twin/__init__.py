"""A shield that learns from imagined crashes, in a twin that is fitted to safe steps."""
