"""What lets an agent be called again: its steps, its waits, its pauses and its state."""
