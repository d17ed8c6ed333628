"""Whether `estimate_return` can be fooled, on small problems whose true returns are known."""
