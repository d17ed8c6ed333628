"""One file for each algorithm, beside their bases and their tuned settings."""
