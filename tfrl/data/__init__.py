"""Experience, replay and logged datasets."""
