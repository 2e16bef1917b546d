"""The datatrove pipelines that do the work, a shard at a time."""
