"""Prediction for clips, timelines and streams."""
