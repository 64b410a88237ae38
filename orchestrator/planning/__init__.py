"""From settings and data to trials, and the jobs that they share."""
