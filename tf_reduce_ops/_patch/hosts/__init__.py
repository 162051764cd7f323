"""The replacements for the functions of TensorFlow, Keras 3 and legacy Keras."""
