"""Pure tensor maths. Nothing here imports the rest of the project."""
