"""How tfrl runs on a machine: graphs, devices, memory, files and signals."""
