"""The PostgreSQL store. Import it lazily: psycopg is slow to import."""
