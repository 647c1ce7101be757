"""Owen's likelihood for any smooth function of the masses on the rows."""
