"""Reference problems, the peers, and the commands behind the figures in docs/."""
