"""Who is up, stale or down. The core does no I/O: storage and clustering are backends."""
