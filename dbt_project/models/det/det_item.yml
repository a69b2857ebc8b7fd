# Written by headrace, which keeps it up to date until you edit it (63f779a4).
models:
  - name: det_item
    description: The cleaned rows of item. One row for each item_id.
    columns:
      - name: item_id
        description: '`ItemID` in the source.'
        data_tests:
          - not_null
          - unique
