"""What users hold: the app, tasks, signatures and results."""
