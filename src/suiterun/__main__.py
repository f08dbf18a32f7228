from suiterun.cli import main

main()
