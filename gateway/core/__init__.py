"""The words that every protocol and backend share. No I/O."""
