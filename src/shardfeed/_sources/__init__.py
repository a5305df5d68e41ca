"""What can be converted. Each source turns its input into rows, and `_writing` does the rest.

A source first *surveys* its input, to learn the count of rows and their schema. It then gives *jobs*: calls that each
read a few MiB of rows, and that run on several threads at once. `base.py` has the contract.
"""
