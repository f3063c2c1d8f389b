from rayvive.cli.main import main

main()
