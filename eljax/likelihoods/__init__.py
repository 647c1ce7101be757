"""The likelihoods. They know nothing of names, frames or printing."""
