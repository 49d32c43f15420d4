"""What held-out rows say about a policy."""
