"""`python -m uqsweep.orchestrator` is the `orchestrate` command."""

from uqsweep.orchestrator.cli import main

main()
