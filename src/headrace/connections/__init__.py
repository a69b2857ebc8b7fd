"""Where data lives: URLs, their secrets, and the warehouse that dbt's profile names."""
