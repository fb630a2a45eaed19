"""Training of the package's networks. Its modules need PyTorch; importing the package does not."""
