"""Each kind of kernel: its struct, its blocks and its template."""
