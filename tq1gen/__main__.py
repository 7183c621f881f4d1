from tq1gen.cli import main

main()
