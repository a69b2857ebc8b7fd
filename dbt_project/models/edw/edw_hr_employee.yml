# Written by headrace, which keeps it up to date until you edit it (6c29bf43).
models:
  - name: edw_hr_employee
    description: The current state of hr_employee. One row for each emp_id.
    columns:
      - name: emp_id
        description: '`EmpID` in the source.'
        data_tests:
          - not_null
          - unique
