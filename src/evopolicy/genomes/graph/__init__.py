"""Layered networks that grow their own topology: the genome of ALF."""
