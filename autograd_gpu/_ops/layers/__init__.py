"""The ops of ``nn.functional``."""
