"""True label × predicted label."""
