"""The commands as functions; each reads top to bottom as its method's steps."""
