"""What users call: check the input, name the parameters, build a likelihood."""
