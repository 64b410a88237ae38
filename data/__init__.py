"""Images in, one decoded array and its split out."""
