"""Reading of tables in the forms that spreadsheets save and people type."""
