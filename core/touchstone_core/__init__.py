"""What every stage shares: errors, settings, stored formats and process launching. Internal."""
