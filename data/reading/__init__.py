"""Find a data set's images and labels in folders, archives, tables or arrays."""
