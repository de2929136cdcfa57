"""The registry's HTTP routes: each turns a request into an operation, and its outcome into JSON."""
