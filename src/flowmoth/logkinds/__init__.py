"""The kinds of log that flowmoth knows. Each file with a `KIND` declares one."""
