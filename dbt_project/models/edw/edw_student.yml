models:
  - name: edw_student
    description: One row for each student, as last delivered.
    columns:
      - name: id
        description: The student's number in the source.
        data_tests:
          - not_null
          - unique
