"""The `qkernels` command."""
