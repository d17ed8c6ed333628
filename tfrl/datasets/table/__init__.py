"""From a table of steps to a Dataset: roles, order, episodes and spaces."""
