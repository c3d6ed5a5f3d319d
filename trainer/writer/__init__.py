"""Training the `extractive` policy's classifier from the examples in `data`."""
