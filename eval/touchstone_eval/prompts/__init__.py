"""From a row to exactly what a model is given: shots, cuts and chat templates."""
