models:
  - name: edw_employee
    description: One row for each employee, as last delivered.
    columns:
      - name: id
        description: The employee's number in the source.
        data_tests:
          - not_null
          - unique
