"""Hand a sweep to a cluster as a Ray job, follow it, and bring its results back."""

# Marks a reply among whatever else an SSH login prints.
ANSWER = "uqsweep answer: "
