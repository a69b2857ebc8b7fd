"""Azure Data Factory pipelines, and the template configs that drive them."""
