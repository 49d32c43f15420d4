"""Pages: the shell that they share, and the report of each kind of run."""
