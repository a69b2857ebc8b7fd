models:
  - name: det_hierarchy
    description: One row for each feed and media item, and one for a feed that has none.
    data_tests:
      - unique_key:
          name: unique_key_det_hierarchy
          arguments:
            columns: [feeds_id, _position]
    columns:
      - name: feeds_id
        description: The feed's id.
        data_tests:
          - not_null
      - name: feeds_multi_media_id
        description: The media item's id. Null for a feed without media.
      - name: _position
        description: The item's place in its feed, from 1.
