"""Methods that train a network, one module each."""
