"""What `jtvm.init` offers. It is here because `Var` has the in-place forms as methods."""
