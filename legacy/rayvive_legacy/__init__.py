"""What rayvive adds to an old Ray. It runs on Python 3.7 and later; `hooks` is the way in."""
