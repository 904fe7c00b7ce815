"""The modules of ``nn``, one file for each family."""
