models:
  - name: det_covid
    description: One row for each report of cases in a state.
    columns:
      - name: sno
        description: The report's serial number.
        data_tests:
          - not_null
          - unique
      - name: converted_date
        description: The date as dd-mm-yyyy.
      - name: date_time
        description: The converted date, `--`, and the time as delivered.
