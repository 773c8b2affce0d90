"""Environment classes and Gymnasium wrappers."""
