"""Idle events, ping/pong, failure detectors, closing, TCP keepalive and the endpoint wrapper."""
