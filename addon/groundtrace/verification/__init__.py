"""Poses against depth: residuals, the tests that use them, and pose refinement."""
