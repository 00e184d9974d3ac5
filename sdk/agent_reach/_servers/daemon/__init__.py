"""What both servers need to run as programs: flags, logs, addresses and private files."""
