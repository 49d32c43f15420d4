"""Case studies, written on the public pieces as a user would write another."""
