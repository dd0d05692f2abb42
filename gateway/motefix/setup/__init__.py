"""`motefix setup`: a browser editor for the site file and its tables, which runs as the user and not in the daemon."""
