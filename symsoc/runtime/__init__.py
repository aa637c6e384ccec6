"""Running kernels: their tables, their noise, and the threads or workers that share the paths."""
