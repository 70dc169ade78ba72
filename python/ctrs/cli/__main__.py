from ctrs.cli import main

main(prog_name="ctrs")
