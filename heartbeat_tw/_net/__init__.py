"""Outgoing connections and HTTP requests, for the clients and the daemon alike."""
