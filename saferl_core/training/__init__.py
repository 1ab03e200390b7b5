"""The long loops that the stages drive: sampling, and learning by acting."""
