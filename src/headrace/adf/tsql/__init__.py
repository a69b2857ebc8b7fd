"""SQL Server's SQL, for the engine that stands in for it."""
