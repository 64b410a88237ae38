"""One sweep, from its settings to a finished run folder."""
