"""Writing to disk safely: atomic writes, locks, digests, journals and versioned documents."""
