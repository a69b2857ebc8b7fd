-- Written by headrace, which keeps it up to date until you edit it (3f854042).
{{ config(materialized='incremental') }}

with

staged as (
    {{ new_rows(source('stg', 'item')) }}
)

select
    item_id,
    item_name,
    item_category,
    item_price,
    record_modified_date,
    {{ new_columns(source('stg', 'item')) }}
    _row_id,
    _load_id,
    _loaded_at,
    _source
from staged
