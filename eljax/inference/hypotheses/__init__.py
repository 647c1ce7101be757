"""From what users write to a quantity of the parameters."""
