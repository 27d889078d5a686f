"""The DVC project. Only this layer reads params.yaml."""
