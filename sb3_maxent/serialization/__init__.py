"""Archives, their manifest, and the migration of names saved by earlier releases."""
