"""A policy written out as Python, ONNX or SQL: one small program, and a writer for each format."""
