"""`twistd heartbeat`: options, listeners and all the I/O around the registry."""
