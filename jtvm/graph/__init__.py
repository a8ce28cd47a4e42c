"""The lazy graph: nodes, the meta-operators, gradients and liveness."""
