"""Games of several players: a team as rows, or one seat against an opponent."""
