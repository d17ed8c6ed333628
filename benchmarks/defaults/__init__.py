"""Scores default settings on tasks that they were not tuned for. See docs/scores.md."""
