"""From stored predictions to tables. Needs neither Ray nor torch."""
