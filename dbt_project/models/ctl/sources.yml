sources:
  - name: ctl
    description: Headrace's audit tables. Times are UTC.
    tables:
      - name: runs
        description: One row for each run.
        columns:
          - {name: run_id, data_type: text}
          - {name: project, data_type: text}
          - {name: command, data_type: text}
          - {name: status, data_type: text}
          - {name: started_at, data_type: timestamp}
          - {name: finished_at, data_type: timestamp}
          - {name: error, data_type: text}
      - name: loads
        description: One row for each attempt of each load.
        columns:
          - {name: load_id, data_type: integer}
          - {name: run_id, data_type: text}
          - {name: load_name, data_type: text}
          - {name: status, data_type: text}
          - {name: started_at, data_type: timestamp}
          - {name: seconds, data_type: float}
          - {name: rows_read, data_type: integer}
          - {name: rows_written, data_type: integer}
          - {name: rows_removed, data_type: integer}
          - {name: rows_rejected, data_type: integer}
