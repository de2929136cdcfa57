"""The member record and the formats it travels in, written once for both ends."""
