models:
  - name: det_employee
    description: One row for each employee, as last delivered.
    columns:
      - name: id
        description: The employee's number in the source.
        data_tests:
          - not_null
          - unique
      - name: password
        description: Redacted while loading, as is the token. See config_tables/columns.csv.
      - name: details
        description: Name, email and password joined by `-`. A missing part is left out.
