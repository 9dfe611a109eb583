"""Figures of the ratings report."""
