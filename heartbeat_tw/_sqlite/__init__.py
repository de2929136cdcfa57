"""A lone daemon's journal: the state file, and its migrations."""
