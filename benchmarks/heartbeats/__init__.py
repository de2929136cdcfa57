"""The servers that bench_heartbeats compares, and the peers that answer their pings."""
