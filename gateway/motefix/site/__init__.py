"""The site file: its schema, its loader, and the anchor and survey tables that it names."""
