"""How precisely GPUs multiply matrices. The setting is the process's, as in PyTorch."""

of_float32 = "highest"  # anything else lets float32 products use TF32
is_chosen = False  # for matrix products in particular, which overrides the defaults
defaults = {"backends": "none", "cudnn": "none"}  # each one's ``fp32_precision``
