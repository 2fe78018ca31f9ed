"""The closed loop: checkpoints rank items for simulated users, whose clicks train the next ones."""
