from bart_prep.cli import main

main()
