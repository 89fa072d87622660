"""How a secret is told from other text: by its shape, by its name, or by its place among other values."""
