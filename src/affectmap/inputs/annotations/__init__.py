"""Readers of annotation files, which say who speaks when in a recording."""
