models:
  - name: run_history
    description: One row for each run, with its result and what its loads wrote.
  - name: load_freshness
    description: One row for each load, saying when it last succeeded, failed and changed a row.
  - name: row_counts
    description: One row for each load and UTC day, with the rows it read, wrote, removed and rejected.
