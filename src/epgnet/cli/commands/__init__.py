"""One module for each command. They parse options and print; the rest of the package does the work.

A module's docstring is the command's summary. It has `USAGE`, `EXAMPLES`, `add_options(parser)` and
`run_command(options)`, and imports NumPy only inside functions, so that `--help` does not wait for it.
"""
