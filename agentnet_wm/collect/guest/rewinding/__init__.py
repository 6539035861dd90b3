"""Putting a sandbox's running programs back as they were, in place, so that a branch need not start them again."""
