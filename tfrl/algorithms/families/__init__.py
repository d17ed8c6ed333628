"""The three bases, of which an algorithm has one, and parts that related algorithms share."""
