"""Pages, tables and charts, from stored predictions. Needs neither Ray nor torch."""
