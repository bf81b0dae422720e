"""The command line: one file for each command, which turns flags into settings and makes a call."""
