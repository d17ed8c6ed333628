"""A log as a simulator, which shows where a policy would go and whether the log has been there."""
