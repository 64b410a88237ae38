"""From many trials to intervals, verdicts and a recommendation."""
