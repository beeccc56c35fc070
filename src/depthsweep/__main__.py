from depthsweep.service.cli.main import main

main()
