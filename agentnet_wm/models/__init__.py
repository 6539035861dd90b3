"""World models that come with the package, and what can be done with any of them."""
