"""From one trial's predictions to its metrics."""
