from blockmeter.cli import main

main()
