"""Takes our ops out of what a patched program saves."""
