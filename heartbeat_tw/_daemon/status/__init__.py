"""The status page's side of the daemon. `page.py` is the way in; the page itself is in static/."""
