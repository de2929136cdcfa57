"""Ready heartbeats for the protocols that people run: one base class each, for either end.

Import from the protocol's own module, such as `heartbeat_tw.protocols.amp`. This package imports
none of them, so a program needs only the libraries of the protocols that it speaks.
"""
