"""Everything that reads an older version of a stored format."""
