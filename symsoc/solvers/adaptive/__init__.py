"""The default solver: it chooses steps, paths and step sizes, and stops at a tolerance."""
