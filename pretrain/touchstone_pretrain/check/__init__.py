"""`touchstone check-gpu`: short runs that show whether a machine trains correctly."""
