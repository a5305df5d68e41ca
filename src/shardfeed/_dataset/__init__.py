"""The Dataset, its two kinds of stored rows (`Records` and `InPlace`), and the views that are made from them."""
