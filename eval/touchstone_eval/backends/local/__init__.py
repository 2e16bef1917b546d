"""What the backends that run weights on this machine share."""
