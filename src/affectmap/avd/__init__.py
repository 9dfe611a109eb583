"""The arousal-valence-dominance space and its words."""
