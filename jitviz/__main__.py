from jitviz.cli.main import main

main()
