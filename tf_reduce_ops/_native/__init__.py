"""Finds, builds and loads the op library that fits the running TensorFlow."""
