"""Fixtures that build a small project around the library."""
