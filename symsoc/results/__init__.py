"""The Solution, and what can be done with it."""
