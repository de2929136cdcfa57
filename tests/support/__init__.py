"""What tests of more than one layer share."""
