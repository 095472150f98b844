"""`python -m refractal`."""

from refractal.cli.main import main

main(prog_name="refractal")
