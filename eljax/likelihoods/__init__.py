"""The likelihoods. They know nothing of names, data frames or printing."""
