"""Real processes under load and random faults, then an audit of every row.

`cluster` starts the processes, and `producers` and `trainers` load them and keep records. `dealer`
harms them with the faults of `outages` and `damage`, `remedies` does what a role that has stopped
asks for, and `audit` compares the records with the table.
"""
