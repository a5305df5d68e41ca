"""TFRecord files: scanning, indexing, reading by id and writing."""
