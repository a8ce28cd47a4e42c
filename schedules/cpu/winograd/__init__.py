"""The `winograd` template: 3x3 convolutions and their gradients, in fewer multiplications."""
