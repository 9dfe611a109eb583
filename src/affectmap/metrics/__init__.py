"""Scores, rater agreement, the speaker bootstrap, and speaker-independent splits."""
