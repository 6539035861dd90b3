"""Readers of public datasets, in the files that their makers ship."""
