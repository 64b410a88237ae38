"""From maps of probabilities to masks, uncertainty and a row of figures for each image."""
