"""What lets a batch do its easy work first, and its hard work only where it is needed."""
