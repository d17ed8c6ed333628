"""Teams beside scripts, and self-play beside game-tree search."""
