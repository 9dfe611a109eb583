"""A trained model: its directory format, and prediction for one window of speech."""
