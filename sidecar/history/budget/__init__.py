"""What a log costs, and what it would cost under another policy."""
