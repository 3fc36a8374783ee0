from manyt5.cli.app import main

main()
