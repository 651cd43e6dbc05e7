from gradchain.cli import main

main()
