"""API objects as a log shows them: their states over time, and the differences between those."""
