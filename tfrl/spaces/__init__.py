"""Gymnasium's spaces as an agent sees them: named parts, their units, and their stored form."""
