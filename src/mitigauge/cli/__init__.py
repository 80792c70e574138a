"""Parses the command line, prints, and sets the exit code.

The way in is main.main(). Each command is the module of its name, with add_arguments(parser) and
run(arguments), and is imported only when it is used. This package may import any other, and none
may import it.
"""
