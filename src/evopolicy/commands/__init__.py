"""One file a command, which reads as its method's steps."""
