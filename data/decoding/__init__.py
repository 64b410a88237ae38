"""Turn image files into one array of 8-bit pixels, and find the copies among them."""
