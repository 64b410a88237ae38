"""The `orchestrate` command: what each subcommand takes and prints."""

from uqsweep.orchestrator.cli.app import main

__all__ = ["main"]
