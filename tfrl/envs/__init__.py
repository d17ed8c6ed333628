"""Making environments, and stepping them as a batch."""
