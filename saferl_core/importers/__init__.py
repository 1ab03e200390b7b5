"""Other people's data formats, streamed into our schema."""
