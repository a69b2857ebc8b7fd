models:
  - name: edw_covid
    description: One row for each report of cases in a state.
    columns:
      - name: sno
        description: The report's serial number.
        data_tests:
          - not_null
          - unique
