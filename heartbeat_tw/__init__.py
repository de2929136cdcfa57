"""The heartbeat suite for Twisted."""
