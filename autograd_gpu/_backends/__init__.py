"""Arrays in, arrays out: what differs between NumPy and CuPy, with no Tensor in sight."""
