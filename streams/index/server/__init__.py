"""What `qdrant_server` sends for a read, and how it has the server rewrite its files."""
