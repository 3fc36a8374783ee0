"""What the user asked for, and what is on disk: settings, paths and records."""
