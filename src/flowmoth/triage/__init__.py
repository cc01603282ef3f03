"""From findings to ranked incidents, the hosts' stories and leads."""
