"""What the rules of params.yaml know of each `critic.source`. Its code is in safety/registry.py."""

from typing import NamedTuple


class SourceTraits(NamedTuple):
    # Its critic is a value that real violations teach. Any other needs only gentle data, scores
    # margins, and always brings a recovery policy.
    needs_crashes: bool = False
    has_twin: bool = False


SOURCE_TRAITS = {
    "crashes": SourceTraits(needs_crashes=True),
    "twin": SourceTraits(has_twin=True),
}


def traits_of(source: str) -> SourceTraits:
    """A user's class is a `SafetyCritic`, and so learns from crashes."""
    return SOURCE_TRAITS.get(source, SOURCE_TRAITS["crashes"])
