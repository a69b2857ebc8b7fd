# Written by headrace, which keeps it up to date until you edit it (9d83330f).
models:
  - name: edw_item
    description: The current state of item. One row for each item_id.
    columns:
      - name: item_id
        description: '`ItemID` in the source.'
        data_tests:
          - not_null
          - unique
