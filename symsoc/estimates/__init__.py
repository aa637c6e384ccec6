"""What a finished control does in continuous time: its cost, and its paths."""
