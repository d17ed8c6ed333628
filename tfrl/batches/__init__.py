"""The kinds of batch that an algorithm can learn from, and how it declares one."""
