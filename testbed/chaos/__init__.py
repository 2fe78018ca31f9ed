"""Real processes under load and random faults, then an audit of every row.

`cluster` starts the processes, `producers` and `trainers` load them and keep records, `faults`
harms them, and `audit` compares the records with the table.
"""
