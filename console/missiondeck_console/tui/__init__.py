"""The terminal user interface. It presents library results and contains no protocol rule."""

import os

# Textual redraws on a timer that runs only while the screen changes. At the default 60 frames per
# second, that timer would account for half of the key-to-frame latency.
os.environ.setdefault("TEXTUAL_FPS", "200")
