"""What a report shows of one benchmark alone."""
