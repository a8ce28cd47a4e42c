"""The heavy functions behind layers and optimizers, built directly on graph nodes.

They spell each computation in the form that the compiler handles best, with few nodes, and with
a gradient written by hand where that is faster or more stable.
"""
