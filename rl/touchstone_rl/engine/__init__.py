"""What runs in the workers, and imports TRL."""
