"""The kinds of file that hold datasets, each with its reader and, if tfrl saves it, its writer."""
