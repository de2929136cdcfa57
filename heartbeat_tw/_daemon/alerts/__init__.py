"""Alert delivery: from each webhook's queue to its far end. `delivery.py` is the way in."""
