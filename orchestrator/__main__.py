from uqsweep.orchestrator.cli import main

main()
