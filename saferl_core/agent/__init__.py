"""Everything that acts: encoders, policies, critics and shields."""
