{{ config(materialized='incremental') }}

with

staged as (
    {{ new_rows(source('stg', 'covid')) }}
)

select
    sno,
    date,
    time,
    state_union_territory,
    confirmed_indian_national,
    confirmed_foreign_national,
    cured,
    deaths,
    confirmed,
    {{ format_date('date', '%d-%m-%Y') }} as converted_date,
    {{ join_text([format_date('date', '%d-%m-%Y'), 'time'], '--') }} as date_time,
    {{ new_columns(source('stg', 'covid')) }}
    _row_id,
    _load_id,
    _loaded_at,
    _source
from staged
