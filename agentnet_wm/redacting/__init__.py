"""Taking private values out of walks: out of their texts, and off their screens."""
