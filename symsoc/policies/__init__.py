"""What the control may depend on. Each policy is one file that supplies a `Family`."""
