"""What each `orchestrate` command does and prints."""
