models:
  - name: det_student
    description: One row for each student, as last delivered.
    columns:
      - name: id
        description: The student's number in the source.
        data_tests:
          - not_null
          - unique
      - name: full_name
        description: First and last name joined by a space. A missing part is left out.
