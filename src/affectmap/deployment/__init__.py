"""Deploying models: their terms, the cache of an offline machine, and export to ONNX."""
