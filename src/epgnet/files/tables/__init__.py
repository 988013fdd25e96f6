"""Schedules as tables with one row for each pulse, in text files or as the variables of an array file.

Reading has three stages:

1. `text` splits a text file into columns, using `layout` (separator and header) and `numbers` (decimal mark).
2. `columns` assigns each column to an argument of `Sequence`, using `names`.
3. `assembly` converts the columns to those arguments, using `units`, `inversions`, `preparations` and
   `pulses`.

`writing` writes a table that reads back unchanged.
"""
