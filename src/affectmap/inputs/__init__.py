"""Readers for every file that names audio, times, speakers or words."""
