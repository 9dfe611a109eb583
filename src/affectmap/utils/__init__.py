"""Files, the cache, text, progress, parallel execution and ONNX sessions."""
