"""Hand jobs and searches to Ray. No other folder imports Ray."""

# Printed before a reply from the head, to tell it from whatever else an SSH login prints.
ANSWER = "uqsweep answer: "
