"""Making, copying and reading whole tensors."""
