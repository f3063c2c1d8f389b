"""What each Ray release did, and what each of its algorithms was."""
