"""One plan for all the graphs that differ only in their sizes."""
