"""Who may use how much, and who has used what."""
