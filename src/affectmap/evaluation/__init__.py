"""Cross-validation, mappers and baselines, over one prediction table and one scorer."""
