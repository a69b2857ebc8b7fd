# Written by headrace, which keeps it up to date until you edit it (24f63b3e).
models:
  - name: det_hr_employee
    description: The cleaned rows of hr_employee. One row for each emp_id.
    columns:
      - name: emp_id
        description: '`EmpID` in the source.'
        data_tests:
          - not_null
          - unique
