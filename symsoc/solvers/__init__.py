"""The drivers, which choose what the kernels run next. Each solver has a folder; the files here serve several."""
