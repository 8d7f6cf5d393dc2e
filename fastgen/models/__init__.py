"""Checkpoints, and one file for each family of models. See docs/models.md."""
