"""Fit and check methods in one process, with no Ray and no store."""
