"""What callers do to runs: start, cancel, retry, find and delete them."""
