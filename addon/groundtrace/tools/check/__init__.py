"""`check`: one module for each kind of data that can be checked."""
