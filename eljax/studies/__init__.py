"""The papers' simulations, written on the public interface alone."""
