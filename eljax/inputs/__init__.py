"""Reading, checking and padding what users pass in."""
