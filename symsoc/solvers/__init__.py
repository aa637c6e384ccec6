"""The drivers. They do no algebra and loop over no paths: they choose what the kernels run next."""
