"""The files that one stage hands to another."""
