"""Look for leaks and shortcuts that would make a ranking misleading."""
