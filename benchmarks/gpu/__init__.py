"""What a card does, and what can be learnt of the kernels without one."""
