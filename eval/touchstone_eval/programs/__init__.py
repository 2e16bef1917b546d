"""Programs that models write as their answers: finding one in a reply, and running it in a sandbox."""
