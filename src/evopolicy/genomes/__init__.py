"""The kinds of policy that can be bred."""
