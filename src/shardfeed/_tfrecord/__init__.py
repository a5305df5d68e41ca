"""Scans, indexes, reads and writes TFRecord files.

A file is frames end to end, and each frame is one record:

    length (8 bytes)   CRC of the length (4)   payload (length)   CRC of the payload (4)
    '------------ the header ------------'

walk.py goes through the frames, scan.py makes an index of what it meets, and shardset.py fetches records by that.
"""
