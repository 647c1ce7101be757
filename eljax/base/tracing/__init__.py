"""All that reads or rewrites a jaxpr, and the interfaces of JAX that change between releases."""
