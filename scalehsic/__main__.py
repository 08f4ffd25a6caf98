from scalehsic.cli import main

main(prog_name="scalehsic")
