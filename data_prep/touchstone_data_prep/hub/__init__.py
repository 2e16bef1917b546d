"""Sources on the Hugging Face hub: which files they are, under what licence, and their download."""
