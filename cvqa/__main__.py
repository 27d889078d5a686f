from cvqa.cli.main import main

main()
