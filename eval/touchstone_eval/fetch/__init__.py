"""`touchstone data fetch`: the publishers' files, into the layout that `data import` reads."""
