"""Checking, repairing, comparing and showing datasets and dumps."""
