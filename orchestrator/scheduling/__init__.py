"""Hand jobs and searches to Ray. No other folder imports it."""

# Marks a reply among whatever else an SSH login prints.
ANSWER = "uqsweep answer: "
