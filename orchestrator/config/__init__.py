"""A sweep's settings: presets, config files and flags."""
